#include "cells/record/real_tensors.h"

#include <absl/container/inlined_vector.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>

namespace tenter::record {
namespace {

const c10::StorageImpl* storage_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().unsafeGetStorageImpl() : nullptr;
}

// Whether two of its elements may lie at one address, as after expand() or unfold().
bool may_overlap(const at::Tensor& tensor) {
  absl::InlinedVector<std::pair<int64_t, int64_t>, 6> axes;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    if (tensor.size(dim) > 1) axes.emplace_back(tensor.stride(dim), tensor.size(dim));
  }
  std::ranges::sort(axes);
  for (int64_t reach = 0; const auto& [stride, size] : axes) {
    if (stride <= reach) return true;
    reach += stride * (size - 1);
  }
  return false;
}

}  // namespace

bool node_has_hooks(torch::autograd::Node& node) {
  return !node.tensor_pre_hooks().empty() || !node.pre_hooks().empty() ||
         !node.post_hooks().empty();
}

bool has_gradient_hook(const at::Tensor& tensor) {
  if (const auto& node = tensor.grad_fn()) return node_has_hooks(*node);
  const torch::autograd::AutogradMeta* meta = torch::autograd::impl::get_autograd_meta(tensor);
  return meta != nullptr && !meta->hooks_.empty();
}

bool is_borrowed(const at::Tensor& tensor) {
  return tensor.has_storage() && tensor.storage().allocator() == nullptr;
}

void RealTensors::note_result(const at::Tensor& result, std::span<const at::Tensor* const> inputs,
                              bool is_detached) {
  if (result.grad_fn()) with_history_.push_back(result);
  const c10::StorageImpl* storage = storage_of(result);
  if (storage == nullptr) return;
  const auto shared =
      std::ranges::find(inputs, storage, [](const at::Tensor* x) { return storage_of(*x); });
  if (shared == inputs.end()) {
    temporaries_.try_emplace(storage, Temporary{result.storage().getWeakStorageImpl(),
                                                {WeakTensor(result.getIntrusivePtr())}});
    return;
  }
  const at::Tensor& base = **shared;
  // A view that is taken without grad mode says that it requires a gradient, but passes none on.
  if (base.is_same(result) || base.dtype() != result.dtype() ||
      base.requires_grad() != result.requires_grad() || (is_detached && base.requires_grad())) {
    return;
  }
  if (const auto made = temporaries_.find(storage); made != temporaries_.end() && !is_detached) {
    made->second.tensors.emplace_back(result.getIntrusivePtr());
  }
  const auto outer = views_.find(base.unsafeGetTensorImpl());
  // Each of its elements has a gradient of its own, which an address would not tell apart.
  if (outer == views_.end() && base.requires_grad() && may_overlap(base)) return;
  View view{WeakTensor(result.getIntrusivePtr()),
            outer == views_.end() ? WeakTensor(base.getIntrusivePtr()) : outer->second.origin};
  views_.try_emplace(result.unsafeGetTensorImpl(), std::move(view));
}

std::vector<at::Tensor> RealTensors::all_views_of(const at::Tensor& tensor) const {
  if (!is_writable(tensor)) return {};
  std::vector<at::Tensor> views;
  for (const WeakTensor& each : temporaries_.at(storage_of(tensor)).tensors) {
    if (!each.expired()) views.emplace_back(each.lock());
  }
  if (views.size() != tensor.storage().use_count()) return {};
  return views;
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
