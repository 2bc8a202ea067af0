#pragma once

#include <ATen/core/Tensor.h>

#include <tuple>
#include <vector>

namespace tenter::detail {

// Equal for tensors that are one, or that set_data() has tied.
using TensorView = std::tuple<const void*, int64_t, at::ScalarType, std::vector<int64_t>>;

inline TensorView view_of(const at::Tensor& tensor) {
  if (!tensor.has_storage() || tensor.is_nested() || tensor.is_conj() || tensor.is_neg()) {
    return {tensor.unsafeGetTensorImpl(), 0, at::ScalarType::Undefined, {}};
  }
  std::vector<int64_t> layout = tensor.sizes().vec();
  layout.insert(layout.end(), tensor.strides().begin(), tensor.strides().end());
  return {tensor.storage().unsafeGetStorageImpl(), tensor.storage_offset(), tensor.scalar_type(),
          std::move(layout)};
}

}  // namespace tenter::detail
