#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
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

// The bytes of a storage, from a tensor's first element to the end of its last.
struct MemorySpan {
  bool overlaps(const MemorySpan& other) const {
    return storage == other.storage && begin < other.end && other.begin < end;
  }

  const void* storage;
  int64_t begin, end;
};

// Empty unless the tensor has plain elements in a storage.
inline std::optional<MemorySpan> span_of(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage() || tensor.is_nested() || tensor.is_conj() ||
      tensor.is_neg() || tensor.is_quantized() || tensor.is_meta() || tensor.numel() == 0) {
    return std::nullopt;
  }
  int64_t last = tensor.storage_offset();
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  return MemorySpan{tensor.storage().unsafeGetStorageImpl(),
                    tensor.storage_offset() * tensor.element_size(),
                    (last + 1) * tensor.element_size()};
}

}  // namespace tenter::detail
