// How long checked kernels take on the card.
#pragma once

#include <span>

#include "cells/cuda/executable.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {

// For a short sequence of made-up data. It makes the host wait. Call it under RawAccess.
double measure_seconds(const Executable& executable, const Loaded& loaded, const Target& target,
                       at::Device device, std::span<const at::ScalarType> dtypes,
                       std::span<const double> scalars, int64_t batch);

}  // namespace tenter::cuda
