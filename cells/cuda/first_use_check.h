// What newly compiled kernels have to pass before any call relies on them: a few steps of made-up
// data on the device, in each way that they can be launched, against ATen on the CPU.
#pragma once

#include <span>

#include "cells/cuda/executable.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {

// Does the CPU's part. The trial refers to the arguments. Call both under RawAccess.
Trial make_trial(const Executable& executable, const Loaded& loaded, const Target& target,
                 at::Device device, std::span<const at::ScalarType> dtypes,
                 std::span<const double> scalars);

}  // namespace tenter::cuda
