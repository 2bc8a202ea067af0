#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "module/io/formats/stored_module.h"
#include "module/io/model_tree.h"

namespace tenter::io {

// Describes the hooks and parametrizations of modules under one root.
class HookSaver {
 public:
  explicit HookSaver(const torch::nn::Module& root) : root_(root) {}

  // Throws if one of them can neither be saved nor left out.
  StoredModule describe(const std::string& path, const Hookable& module);

  // Those that the descriptions name and that are not the model's.
  const StateDict& hook_tensors() const { return hook_tensors_; }

 private:
  using Names = absl::flat_hash_map<const void*, TensorName>;

  std::optional<StoredHook> describe(detail::HookEntry& entry, const std::string& where);
  StoredState store(const HookState& state);

  const torch::nn::Module& root_;
  StateDict hook_tensors_;
  // Starts with the model's tensors, once a hook turns out to hold any.
  std::optional<Names> names_;
};

}  // namespace tenter::io
