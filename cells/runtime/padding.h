// Keeps what lies in the padding out of values and gradients.
#pragma once

#include <ATen/core/Tensor.h>

namespace tenter::runtime {

// As the tensors of Python's export are, which have no numbers to read.
inline bool may_be_fake(const at::Tensor& tensor) {
  return tensor.unsafeGetTensorImpl()->is_python_dispatch();
}

// [steps, batch, 1], bool: false in the padding.
at::Tensor valid_steps(const at::Tensor& lengths, int64_t steps);

// `chosen` in the rows where `mask`, which is [batch], holds. The result has its dtype.
at::Tensor in_rows(const at::Tensor& mask, const at::Tensor& chosen, const at::Tensor& otherwise);

// A row of length 0 may hold anything, so this gives it the longest row's data, or zeros if all are
// empty. No gradient flows back from there.
at::Tensor fill_empty_rows(const at::Tensor& rows, const at::Tensor& lengths);

// The shortest and the longest. In the capture of a CUDA graph or in an export, lengths cannot be
// read, and these are 0 and `steps`. Without lengths, both are `steps`. Of these functions, only
// this one makes the host wait for a GPU.
std::pair<int64_t, int64_t> bounds_of_lengths(const at::Tensor& lengths, int64_t steps);

}  // namespace tenter::runtime
