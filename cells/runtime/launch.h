// Runs a compiled step on tensors, outside autograd.
#pragma once

#include <ATen/core/Tensor.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "cells/cuda/target.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

// What a call needs besides its arguments.
struct Launch {
  std::shared_ptr<CompiledStep> step;
  std::vector<double> scalars;
  passes::SlotSet wanted;
  std::vector<at::ScalarType> result_dtypes;
  std::optional<cuda::Target> gpu;
  // As in detail::Sequence.
  at::Tensor lengths;
  bool reverse = false;
  bool rows_end_apart = false;
  bool must_fuse = false;  // Fusion::kRequired
  at::Float32Op tf32_setting = at::Float32Op::MATMUL;

  bool trains() const { return std::ranges::find(wanted, true) != wanted.end(); }
  // Whether result number `slot` requires a gradient, in a call of so many steps.
  bool is_differentiable(int slot, int64_t steps) const;
};

struct ForwardPass {
  std::vector<at::Tensor> results;
  std::vector<at::Tensor> saved;
};

// The passes that a call is likely to run on a GPU: forward, and if it trains, backward from all
// results. Throws cuda::TooLarge.
std::vector<cuda::Executable*> likely_gpu_passes(const Launch& launch);

// Compiles and checks those, for `arguments` as below. Noise may still be undefined. This and the
// next two throw cuda::Unavailable.
void prepare_gpu(const Launch& launch, at::TensorList arguments);

// `arguments` are the input, the state and the captured tensors.
ForwardPass launch_forward(const Launch& launch, at::TensorList arguments);

// A gradient for each argument from one for each result. Any of them may be undefined.
std::vector<at::Tensor> launch_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList saved, at::TensorList gradients);

}  // namespace tenter::runtime
