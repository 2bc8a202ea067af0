// Seeded random calls of scan(), of every kind of operation that fuses.
#pragma once

#include <cstdint>
#include <string>

#include "tests/support/scan_loop.h"

namespace tenter::testing {

// Four in five are in float64 throughout. The others leave out what a rounding error could tip,
// such as a comparison. So a difference from the loop is a fault.
ScanCase draw_random_scan(unsigned seed, at::Device device);

// As scan_equals_loop(). A failure has the seed and a listing of the case.
::testing::AssertionResult random_scan_equals_loop(unsigned seed, Fusion fusion);

// TENTER_RANDOM_SEED, or 0. random_cell_count() says how many follow.
unsigned first_random_seed();

}  // namespace tenter::testing
