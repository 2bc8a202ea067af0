// Runs a kernel's threads as fibers. Each runs until it has to wait, and those that a barrier lets
// go start in a random order. So between two barriers, one warp gets as far ahead of the others as
// it can, and a missing barrier shows as a wrong or poisoned value.
#pragma once

#include <functional>
#include <random>

#include "cells/cuda/device.h"
#include "tests/cuda/emulator/machine.h"

namespace tenter::testing {

// Throws std::runtime_error on a bad address, or if the threads can never finish. See
// TrackedTensors::contain for `device`.
void run_threads(const cuda::LaunchShape& shape, std::mt19937& random,
                 const std::function<void(cuda::Machine&)>& kernel, int device = -1);

}  // namespace tenter::testing
