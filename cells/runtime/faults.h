// What a kernel has found wrong with the data.
#pragma once

#include <ATen/core/Tensor.h>

namespace tenter::runtime {

// The call has to run stepwise after all.
struct InexactIntegers : c10::Error {
  using c10::Error::Error;
};

// `counts` is the result that record::Fault describes. Throws InexactIntegers, or the error that a
// plain loop would. On a GPU the host waits for it, except in the capture of a CUDA graph, where
// the device asserts. It allocates nothing on the CPU unless it throws.
void throw_faults(const at::Tensor& counts);

}  // namespace tenter::runtime
