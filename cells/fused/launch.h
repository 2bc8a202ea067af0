// Runs a compiled step on tensors, outside autograd.
#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <vector>

#include "cells/cuda/target.h"
#include "cells/fused/compiled_step.h"

namespace tenter::fused {

// What a call needs besides its arguments.
struct Launch {
  std::shared_ptr<CompiledStep> step;
  std::vector<double> scalars;
  graph::SlotSet wanted;
  std::vector<at::ScalarType> result_dtypes;
  std::optional<cuda::Target> gpu;
  // As in detail::Sequence.
  at::Tensor lengths;
  bool reverse = false;
};

struct ForwardPass {
  std::vector<at::Tensor> results;
  std::vector<at::Tensor> saved;
};

// `arguments` are the input, the state and the captured tensors.
ForwardPass launch_forward(const Launch& launch, at::TensorList arguments);

// A gradient for each argument from one for each result. Any of them may be undefined.
std::vector<at::Tensor> launch_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList saved, at::TensorList gradients);

}  // namespace tenter::fused
