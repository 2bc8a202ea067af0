// The CUDA source of a program. It includes only the headers in kernels/, and holds no user's text.
//
// Its kernels are setup0..., before0..., after0..., and for the loop either `loop`, or per step:
// enter, head, stage0..., turn and leave. Their views are the arrays, then the loop's weights.
#pragma once

#include <tenter/export.h>

#include <string>

#include "cells/cuda/device.h"
#include "cells/cuda/program.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The device can hold the loop in the variant's schedule.
TENTER_API std::string generate_source(const Program& program, const Variant& variant,
                                       const Properties& device);

}  // namespace tenter::cuda
