#include "cells/record/rows.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/complex.h>
#include <ATen/ops/imag.h>
#include <ATen/ops/real.h>

namespace tenter::record {
namespace {

// Most tensors need none of these steps, and a call of one step would feel their dispatch.
at::Tensor in_dtype(const at::Tensor& tensor, at::ScalarType dtype) {
  return tensor.scalar_type() == dtype ? tensor : tensor.to(dtype);
}

at::Tensor with_row_sizes(const at::Tensor& tensor, int64_t leading, at::IntArrayRef row) {
  if (tensor.sizes().slice(leading) == row) return tensor;
  at::DimVector sizes(tensor.sizes().slice(0, leading));
  sizes.append(row.begin(), row.end());
  return tensor.reshape(sizes);
}

}  // namespace

RowType row_type(const at::Tensor& tensor, int64_t leading) {
  return {tensor.scalar_type(), at::DimVector(tensor.sizes().slice(leading))};
}

at::ScalarType stored_dtype(at::ScalarType dtype, at::ScalarType products) {
  return dtype == products ? dtype : at::toOpMathType(products);
}

at::Tensor to_rows(const at::Tensor& tensor, int64_t leading, at::ScalarType products) {
  at::Tensor rows =
      with_row_sizes(tensor, leading, c10::multiply_integers(tensor.sizes().slice(leading)));
  if (rows.is_complex()) rows = at::cat({at::real(rows), at::imag(rows)}, leading);
  return in_dtype(rows, stored_dtype(rows.scalar_type(), products));
}

at::Tensor from_rows(const at::Tensor& rows, const RowType& type) {
  at::Tensor numbers = in_dtype(rows, c10::toRealValueType(type.dtype));
  if (c10::isComplexType(type.dtype)) {
    const std::vector<at::Tensor> parts = numbers.chunk(2, -1);
    numbers = at::complex(parts[0], parts[1]);
  }
  return with_row_sizes(numbers, rows.dim() - 1, type.sizes);
}

}  // namespace tenter::record
