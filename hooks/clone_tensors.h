// The tensors of one clone: which of the copy's stands for which of the source's.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <tenter/hookable.h>

#include <map>

#include "hooks/hook_entry.h"
#include "hooks/tensor_view.h"

namespace tenter::detail {

class ClonedTensors {
 public:
  // With `is_part`, a stock parent may be being cloned, whose own tensors are out of sight.
  ClonedTensors(const std::optional<at::Device>& device, bool is_part)
      : device_(device), is_part_(is_part) {}

  // Each of the source's tensors comes here first, so that those that overlap do so in the copy.
  void survey(const at::Tensor& source);

  // Gives `copy`, which has the same keys, the values and the ties of `source`'s own tensors.
  void fill(torch::nn::Module& copy, const torch::nn::Module& source);

  // These three come after all modules are filled.
  // Repeats the ties of tie_weights(). A weight whose owner is not being cloned becomes `copy`'s.
  void repeat_ties(torch::nn::Module& copy, const torch::nn::Module& source);
  // Repeats a tie that was made by assigning to a member, as in `head->weight = table->weight`.
  void repeat_member_ties(Hookable& copy, const Hookable& source);
  // The action for a copy of `hook`. `twin` is the one that the constructor has registered, if any.
  Action copy_action(HookEntry& hook, HookEntry* twin);

  // The source's tensors that have a copy of their own so far.
  std::vector<at::Tensor> copied() const;

 private:
  // The distinct views of one storage.
  struct Memory {
    std::map<TensorView, MemorySpan> views;
    std::optional<bool> has_overlap;
    int64_t begin = 0;
    at::Tensor bytes;  // The copy, from `begin` on, if they overlap.
  };

  at::Tensor copy_of_data(const at::Tensor& source);
  void fill(const at::Tensor& copy, const at::Tensor& source);
  at::Tensor counterpart(const at::Tensor& source, const at::Tensor& of_twin);

  std::optional<at::Device> device_;
  bool is_part_;
  // The source is held, so that its address stays its own.
  absl::flat_hash_map<const void*, std::pair<at::Tensor, at::Tensor>> copies_;
  absl::flat_hash_map<TensorView, at::Tensor> data_;
  absl::flat_hash_map<const void*, Memory> memories_;
};

}  // namespace tenter::detail
