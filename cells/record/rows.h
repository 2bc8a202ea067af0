// Kernels know only rows of real numbers. These turn a tensor of any shape and dtype into such rows
// and back, through ATen, so that autograd follows.
#pragma once

#include <ATen/core/Tensor.h>

namespace tenter::record {

// Of a [batch, ...] tensor.
struct RowType {
  at::ScalarType dtype{};
  at::DimVector sizes;  // Without the batch.

  // A complex row is its real parts, and then its imaginary ones.
  int64_t width() const {
    return c10::multiply_integers(sizes) * (c10::isComplexType(dtype) ? 2 : 1);
  }
  bool operator==(const RowType&) const = default;
};

// Of a tensor whose first `leading` axes are steps or batch.
RowType row_type(const at::Tensor& tensor, int64_t leading);

// What a kernel with products in `products` stores for numbers of `dtype`.
at::ScalarType stored_dtype(at::ScalarType dtype, at::ScalarType products);

at::Tensor to_rows(const at::Tensor& tensor, int64_t leading, at::ScalarType products);
at::Tensor from_rows(const at::Tensor& rows, const RowType& type);

}  // namespace tenter::record
