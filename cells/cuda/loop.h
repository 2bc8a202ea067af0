// Runs the loop of one chunk, in each of the schedules.
#pragma once

#include <ATen/core/Tensor.h>

#include "cells/cuda/launcher.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {

// `weights` are those of the loop's products, in order. `bytes` describes where to allocate.
void run_per_step(const Program& program, at::TensorList weights, const Target& target,
                  Launcher& launcher, const at::TensorOptions& bytes);

void run_in_one_kernel(const LoopLaunch& launch, Launcher& launcher,
                       const at::TensorOptions& bytes);

}  // namespace tenter::cuda
