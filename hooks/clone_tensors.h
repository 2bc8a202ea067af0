// The tensors of one clone: which of the copy's stands for which of the source's.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <tenter/hookable.h>

#include "hooks/hook_entry.h"
#include "hooks/tensor_view.h"

namespace tenter::detail {

class ClonedTensors {
 public:
  // With `is_part`, a stock parent is being cloned, whose own tensors are out of sight.
  ClonedTensors(const std::optional<at::Device>& device, bool is_part)
      : device_(device), is_part_(is_part) {}

  // Gives `copy`, which has the same keys, the values and the ties of `source`'s own tensors.
  void fill(torch::nn::Module& copy, const torch::nn::Module& source);

  // These two come after all modules are filled.
  // Repeats a tie that was made by assigning to a member, as in `head->weight = table->weight`.
  void repeat_member_ties(Hookable& copy, const Hookable& source);
  // The action for a copy of `hook`. `twin` is the one that the constructor has registered, if any.
  Action copy_action(HookEntry& hook, HookEntry* twin);

 private:
  void fill(const at::Tensor& copy, const at::Tensor& source);
  at::Tensor counterpart(const at::Tensor& source, const at::Tensor& of_twin);

  std::optional<at::Device> device_;
  bool is_part_;
  // The source is held, so that its address stays its own.
  absl::flat_hash_map<const void*, std::pair<at::Tensor, at::Tensor>> copies_;
  absl::flat_hash_map<TensorView, at::Tensor> data_;
};

}  // namespace tenter::detail
