#include "cells/record/real_tensors.h"

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

namespace tenter::record {
namespace {

const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

}  // namespace

bool has_gradient_hook(const at::Tensor& tensor) {
  if (const auto& node = tensor.grad_fn()) return !node->tensor_pre_hooks().empty();
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta != nullptr && !meta->hooks_.empty();
}

bool is_borrowed(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.storage().allocator() == nullptr;
}

void RealTensors::note_result(const at::Tensor& result, std::span<const at::Tensor> inputs) {
  if (result.grad_fn()) with_history_.push_back(result);
  const c10::StorageImpl* storage = storage_of(result);
  if (storage == nullptr) return;
  const auto base = std::ranges::find(inputs, storage, storage_of);
  if (base == inputs.end()) {
    temporaries_.try_emplace(storage, Temporary{result.storage().getWeakStorageImpl()});
  } else if (!base->is_same(result) && base->dtype() == result.dtype() &&
             base->requires_grad() == result.requires_grad()) {
    const auto outer = views_.find(base->unsafeGetTensorImpl());
    View view{WeakTensor(result.getIntrusivePtr()),
              outer == views_.end() ? WeakTensor(base->getIntrusivePtr()) : outer->second.origin};
    views_.try_emplace(result.unsafeGetTensorImpl(), std::move(view));
  }
}

bool RealTensors::is_temporary(const at::Tensor& tensor) const {
  return temporaries_.contains(storage_of(tensor));
}

bool RealTensors::is_writable(const at::Tensor& tensor) const {
  const auto found = temporaries_.find(storage_of(tensor));
  return found != temporaries_.end() && !found->second.frozen;
}

void RealTensors::freeze(const at::Tensor& tensor) {
  const auto found = temporaries_.find(storage_of(tensor));
  if (found != temporaries_.end()) found->second.frozen = true;
}

RealTensors::Identity RealTensors::identity_of(const at::Tensor& matrix) const {
  const auto view = views_.find(matrix.unsafeGetTensorImpl());
  return {
      view == views_.end() ? matrix.unsafeGetTensorImpl()
                           : view->second.origin._unsafe_get_target(),
      {matrix.storage_offset(), matrix.size(0), matrix.size(1), matrix.stride(0), matrix.stride(1)},
      matrix.requires_grad()};
}

bool RealTensors::any_has_gradient_hook() const {
  return std::ranges::any_of(with_history_, has_gradient_hook);
}

}  // namespace tenter::record
