// Takes loaded kernels and cuBLAS through a sequence, a chunk of steps at a time.
#pragma once

#include <span>

#include "cells/cuda/executable.h"
#include "cells/cuda/target.h"
#include "cells/loops/slot_tensors.h"

namespace tenter::cuda {

// The places that indices name along an axis, as ir::Op::kGather defines them.
at::Tensor places_along(const at::Tensor& indices, int64_t length);

// Without `one_kernel`, the loop runs per step. If it `resumes`, the state comes from its last
// slots. Call it on the slots' device, below autograd and autocast.
void run_loaded(const Program& program, const Loaded& loaded,
                const std::optional<LoopLaunch>& one_kernel, const Target& target,
                const SlotTensors& slots, std::span<const double> scalars, Steps steps,
                bool resumes = false);

}  // namespace tenter::cuda
