// Finds the edits that no module can announce, by comparing a tree with what it was.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dispatch/watched_tree.h"

namespace tenter::detail {

class TreeSnapshot {
 public:
  explicit TreeSnapshot(const WatchedTree& tree);

  // Each says what it found first.
  // Children, parameters or buffers that are not the same objects, or not in the same memory.
  std::optional<std::string> find_structural_edit() const;
  std::optional<std::string> find_mode_change() const;
  // Any other member, in the modules whose size is known: see detail/module_size.h.
  std::optional<std::string> find_member_edit() const;

 private:
  struct TensorIdentity {
    bool operator==(const TensorIdentity&) const = default;

    const void* object;
    const void* memory;
    at::ScalarType dtype;
    std::vector<int64_t> sizes;
  };

  struct State {
    bool existed = false;
    bool training = false;
    // A member that holds a child is a second owner of it, after the parent's list.
    bool had_second_owner = false;
    std::vector<const torch::nn::Module*> children;
    std::vector<TensorIdentity> tensors;
    std::string members;
  };

  // `differs` returns the end of a sentence about the module, or null.
  using Differs = absl::FunctionRef<const char*(const torch::nn::Module&, const State&)>;

  static std::vector<TensorIdentity> tensors_of(const torch::nn::Module& module);
  std::optional<std::string> find(Differs differs) const;

  const WatchedTree& tree_;
  std::vector<State> states_;
};

}  // namespace tenter::detail
