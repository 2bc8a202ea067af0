// Which schedule a call gets.
#pragma once

#include <tenter/export.h>

#include <optional>
#include <span>

#include "cells/cuda/device.h"
#include "cells/cuda/program.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The schedule for all of `programs`: `wanted`, or nothing if that does not fit. For kAuto it is
// the one with the lower estimate. It stays kAuto if the user wants run() to choose by timing.
TENTER_API std::optional<Schedule> choose_schedule(std::span<const Program* const> programs,
                                                   Schedule wanted, Format product,
                                                   const Properties& device, int64_t batch);

}  // namespace tenter::cuda
