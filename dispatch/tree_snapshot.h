// Finds the edits that no module can announce, by comparing a tree with what it was.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "dispatch/watched_tree.h"

namespace tenter::detail {

class TreeSnapshot {
 public:
  struct Edit {
    size_t label;
    const char* what;  // The end of a sentence about that module.
    // A mode or a member may come back to what it was. Other children or tensors are for good.
    bool is_lasting;
  };

  explicit TreeSnapshot(const WatchedTree& tree);

  // The first that it finds.
  std::optional<Edit> find_edit() const;
  std::string describe(const Edit& edit) const { return tree_.describe(edit.label) + edit.what; }

  // A module that no seal vouches for and whose members it cannot compare, because its size is
  // unknown (see module_size.h) or a child is out of sight (see held_modules.h).
  std::optional<Edit> find_blind_spot() const;

 private:
  struct TensorIdentity {
    explicit TensorIdentity(const at::Tensor& tensor);
    bool is(const at::Tensor& tensor) const;

    const void* object;
    const void* memory = nullptr;
    caffe2::TypeMeta dtype;
    std::vector<int64_t> sizes;
  };

  // What a module has registered.
  struct Registry {
    explicit Registry(const torch::nn::Module& module);
    // Null if it has the same now.
    const char* find_edit(const torch::nn::Module& module) const;

    const Hookable*
        hookable;  // The module, or null. A cast at each check would take most of its time.
    std::vector<const torch::nn::Module*> children;
    std::vector<TensorIdentity> parameters, buffers, tied;
  };

  struct State {
    // Leaves out the tensors at the `computed` addresses.
    void watch(std::string_view rest, const std::set<const char*>& computed);

    size_t label;
    bool training;
    Registry registry;
    const torch::nn::Module* layer = nullptr;  // Inside a Hooked.
    std::optional<Registry> layer_registry;
    std::vector<const torch::nn::Module*> listed;  // See held_modules.h.
    // Where the members are, and what they held. A pointer comes before what it points at.
    std::vector<std::pair<std::string_view, std::string>> members;
  };

  const WatchedTree& tree_;
  std::vector<State> states_;
  std::vector<Edit> blind_spots_;
};

}  // namespace tenter::detail
