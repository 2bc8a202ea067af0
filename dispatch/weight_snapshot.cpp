#include "dispatch/weight_snapshot.h"

#include <absl/container/flat_hash_set.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <cstring>
#include <string_view>

namespace tenter::detail {
namespace {

// LibTorch's lists of tensor hooks have no lock of their own.
std::mutex& tensor_hooks_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

size_t hash_of_values(const at::Tensor& tensor) {
  const at::Tensor dense =
      (tensor.layout() == at::kStrided ? tensor : tensor.to_dense()).detach().cpu().contiguous();
  return std::hash<std::string_view>()(
      {static_cast<const char*>(dense.const_data_ptr()), dense.nbytes()});
}

// Turns an inference tensor into an ordinary one, in place. False if that would not count all
// writes, because they could come through another tensor on the same memory.
bool start_counting(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_nested() || tensor.is_quantized() ||
      tensor.is_conj() || tensor.is_neg() || tensor.storage().use_count() != 1) {
    return false;
  }
  const c10::InferenceMode ordinary(false);
  const at::Tensor twin = at::empty({0}, tensor.options());
  twin.set_(tensor.storage(), tensor.storage_offset(), tensor.sizes(), tensor.strides());
  tensor.unsafeGetTensorImpl()->shallow_copy_from(twin.getIntrusivePtr());
  tensor.unsafeGetTensorImpl()->set_version_counter(c10::VariableVersion(0));
  return true;
}

// A view of the element of `tensor` in whose place `measure` is largest.
at::Tensor element_at_largest(const at::Tensor& tensor, const at::Tensor& measure) {
  auto index = measure.abs().argmax().item<int64_t>();
  at::Tensor element = tensor.detach();
  for (int64_t dim = tensor.dim(); dim-- > 0; index /= tensor.size(dim)) {
    element = element.select(dim, index % tensor.size(dim));
  }
  return element;
}

}  // namespace

WeightSnapshot::WeightSnapshot(const std::vector<at::Tensor>& parameters,
                               const std::vector<at::Tensor>& buffers) {
  std::vector<at::Tensor> all = parameters;
  all.insert(all.end(), buffers.begin(), buffers.end());
  for (const at::Tensor& tensor : all) {
    if (tensor.is_inference() && !tensor.is_meta() && !start_counting(tensor)) {
      uncounted_.emplace_back(tensor, hash_of_values(tensor));
    }
    versions_.emplace_back(tensor, version_of(tensor));
  }
  for (const at::Tensor& tensor : parameters) {
    if (tensor.is_inference() || tensor.is_meta() || tensor.layout() != at::kStrided ||
        tensor.numel() == 0)
      continue;
    parameters_.push_back({tensor, hash_of_values(tensor)});
  }
  was_written();
}

// NOLINTNEXTLINE(bugprone-exception-escape): each hook is there.
WeightSnapshot::~WeightSnapshot() {
  const std::scoped_lock lock(tensor_hooks_mutex());
  for (const Parameter& parameter : parameters_) {
    if (parameter.hook) parameter.tensor.remove_hook(*parameter.hook);
  }
}

bool WeightSnapshot::was_written() {
  const auto has_counted = [](const auto& item) { return version_of(item.first) != item.second; };
  const auto differs = [](const auto& item) { return hash_of_values(item.first) != item.second; };
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(versions_, has_counted) || std::ranges::any_of(uncounted_, differs) ||
         std::ranges::any_of(parameters_, [](Parameter& parameter) {
           return !parameter.is_forgotten && parameter.has_other_values();
         });
}

void WeightSnapshot::forget(const std::vector<at::Tensor>& tensors) {
  absl::flat_hash_set<const void*> going;
  for (const at::Tensor& tensor : tensors) going.insert(tensor.unsafeGetTensorImpl());
  const auto goes = [&](const auto& item) {
    return going.contains(item.first.unsafeGetTensorImpl());
  };
  const std::scoped_lock lock(mutex_);
  std::erase_if(versions_, goes);
  std::erase_if(uncounted_, goes);
  for (Parameter& parameter : parameters_) {
    parameter.is_forgotten |= going.contains(parameter.tensor.unsafeGetTensorImpl());
  }
}

bool WeightSnapshot::Parameter::has_other_values() {
  if (!hook && tensor.requires_grad()) {
    const std::scoped_lock lock(tensor_hooks_mutex());
    hook = tensor.register_hook(
        [flag = got_gradient](const at::Tensor& /*gradient*/) { *flag = true; });
    *got_gradient = is_known;  // It was frozen, and may have been trained since.
  }
  is_known = true;
  const at::Tensor& now = tensor.grad();
  if (*got_gradient || (now.defined() ? now.unsafeGetTensorImpl() : nullptr) != gradient) {
    *got_gradient = false;
    pick_witnesses();
    if (hash_of_values(tensor) == hash) return false;
    *got_gradient = true;
    return true;
  }
  return std::ranges::any_of(witnesses, [](const auto& witness) {
    const auto& [element, value] = witness;
    return element.is_cpu()
               ? std::memcmp(element.const_data_ptr(), value.const_data_ptr(), value.nbytes()) != 0
               : !element.equal(value);
  });
}

void WeightSnapshot::Parameter::pick_witnesses() {
  const at::NoGradGuard no_grad;
  const at::Tensor now = tensor.grad();
  gradient = now.defined() ? now.unsafeGetTensorImpl() : nullptr;
  witnesses.clear();
  if (!now.defined()) return;
  for (const at::Tensor& measure : {now.to_dense(), tensor}) {
    const at::Tensor element = element_at_largest(tensor, measure);
    witnesses.emplace_back(element, element.clone());
  }
}

}  // namespace tenter::detail
