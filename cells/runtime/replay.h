// A backward pass that autograd can differentiate again: the recorded graph, step by step through
// ATen. Calling step() again would not do, because the cell may have changed since.
#pragma once

#include "cells/runtime/launch.h"

namespace tenter::runtime {

// Takes and gives what launch_backward does.
std::vector<at::Tensor> replay_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList gradients);

}  // namespace tenter::runtime
