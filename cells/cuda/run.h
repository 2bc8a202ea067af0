// Runs a program over a sequence, on LibTorch's current stream and without waiting for it.
#pragma once

#include <span>

#include "cells/cuda/executable.h"
#include "cells/cuda/target.h"
#include "cells/slot_tensors.h"

namespace tenter::cuda {

void run(Executable& executable, const Target& target, const SlotTensors& slots,
         std::span<const double> scalars, Steps steps);

}  // namespace tenter::cuda
