// Runs a program with kernels that have passed their first-use check. Both functions throw
// Unavailable if there are no such kernels for the target's schedule. If that is kAuto, they
// prepare those of each schedule that fits, and run the quickest on the card.
#pragma once

#include <tenter/export.h>

#include <span>

#include "cells/cuda/executable.h"
#include "cells/cuda/target.h"
#include "cells/loops/slot_tensors.h"

namespace tenter::cuda {

// Compiles and checks what run() will need for slots of these dtypes. Only that and timing make
// the host wait.
std::shared_ptr<const Loaded> prepare(Executable& executable, const Target& target,
                                      at::Device device, std::span<const at::ScalarType> dtypes,
                                      std::span<const double> scalars);

// On LibTorch's current stream.
TENTER_API void run(Executable& executable, const Target& target, const SlotTensors& slots,
                    std::span<const double> scalars, Steps steps);

}  // namespace tenter::cuda
