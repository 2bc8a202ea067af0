#include "cells/record/real_tensors.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

namespace tenter::record {
namespace {

auto is_storage_of(const at::Tensor& tensor) {
  return [&tensor](const c10::weak_intrusive_ptr<c10::StorageImpl>& storage) {
    return tensor.has_storage() &&
           storage._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl();
  };
}

}  // namespace

bool has_gradient_hook(const at::Tensor& tensor) {
  if (const auto& node = tensor.grad_fn()) return !node->tensor_pre_hooks().empty();
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta != nullptr && !meta->hooks_.empty();
}

void RealTensors::note_result(const at::Tensor& result, std::span<const at::Tensor> inputs) {
  if (result.grad_fn()) with_history_.push_back(result);
  const auto shares_storage = [&](const at::Tensor& input) {
    return input.has_storage() && input.storage().is_alias_of(result.storage());
  };
  if (result.has_storage() && std::ranges::none_of(inputs, shares_storage)) {
    writable_.push_back(result.storage().getWeakStorageImpl());
  }
}

bool RealTensors::is_writable(const at::Tensor& tensor) const {
  return std::ranges::any_of(writable_, is_storage_of(tensor));
}

void RealTensors::freeze(const at::Tensor& tensor) {
  std::erase_if(writable_, is_storage_of(tensor));
}

bool RealTensors::any_has_gradient_hook() const {
  return std::ranges::any_of(with_history_, has_gradient_hook);
}

}  // namespace tenter::record
