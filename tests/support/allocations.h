#pragma once

#include <cstdint>

namespace tenter::testing {

// How often this thread has called operator new. Linking allocations.cpp replaces that operator.
int64_t allocation_count();
// How much it has asked for in all.
int64_t allocated_bytes();

}  // namespace tenter::testing
