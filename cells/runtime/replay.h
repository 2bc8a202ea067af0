// A backward pass that autograd can differentiate again: the recorded graph, step by step through
// ATen. Calling the step again would not do, because what it reads may have changed since.
#pragma once

#include "cells/runtime/launch.h"

namespace tenter::runtime {

// Takes and gives what launch_backward does.
Tensors replay_backward(const Launch& launch, const Tensors& arguments, const Tensors& gradients);

}  // namespace tenter::runtime
