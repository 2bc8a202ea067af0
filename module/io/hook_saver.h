#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "hooks/tensor_view.h"
#include "module/io/formats/stored_module.h"
#include "module/io/model_tree.h"

namespace tenter::io {

// Describes the hooks and parametrizations of modules under one root.
class HookSaver {
 public:
  explicit HookSaver(const torch::nn::Module& root) : root_(root) {}

  // Throws if one of them can neither be saved nor left out.
  StoredModule describe(const std::string& path, const Hookable& module);

  // Its tensors are saved apart, even if they are the model's.
  StoredState store_copies(const HookState& state);
  // Empty unless it is the model's, or one that a description has named.
  std::optional<std::string> name_of(const at::Tensor& tensor);

  // Those that the descriptions name and that are not the model's.
  const StateDict& extra_tensors() const { return extra_tensors_; }

 private:
  using Names = absl::flat_hash_map<const void*, TensorName>;
  template <class T>
  using ByStorage = absl::flat_hash_map<const void*, std::vector<std::pair<detail::MemorySpan, T>>>;

  std::optional<StoredHook> describe(detail::HookEntry& entry, const std::string& where);
  StoredState store(const HookState& state);
  Names& names();
  // The model's tensor that shares memory with this one, if any. Needs names().
  std::optional<std::string> overlapped_by(const at::Tensor& tensor);
  TensorName add_hooks_own(const at::Tensor& tensor);
  TensorName add_extra(const at::Tensor& tensor, bool requires_grad);

  const torch::nn::Module& root_;
  StateDict extra_tensors_;
  // Starts with the model's tensors, once a hook turns out to hold any.
  std::optional<Names> names_;
  ByStorage<std::string> spans_;  // Of the model's tensors, with their names.
  ByStorage<at::Tensor> hooks_own_;
};

}  // namespace tenter::io
