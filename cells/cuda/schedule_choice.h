// Which schedule a call gets.
#pragma once

#include <tenter/export.h>

#include <optional>
#include <span>

#include "cells/cuda/executable.h"

namespace tenter::cuda {

// The schedule for all of `passes`: `wanted`, or nothing if that does not fit. For kAuto it is
// the one with the lowest estimate. It stays kAuto if the user wants run() to choose by timing.
TENTER_API std::optional<Schedule> choose_schedule(std::span<const Executable* const> passes,
                                                   Schedule wanted, Format product,
                                                   const Properties& device, int64_t batch);

}  // namespace tenter::cuda
