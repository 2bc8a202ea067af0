// Training on a large state saves it only at the start of each segment of steps. Backward runs a
// segment forward again, on the same noise, before it goes back through it.
#pragma once

#include "cells/loops/slot_tensors.h"
#include "cells/runtime/launch.h"

namespace tenter::runtime {

// For a call that trains and leaves it open. 0 if segments would not repay.
int64_t choose_segment_steps(const Launch& launch);

// In the order in which they run forward.
std::vector<Steps> segments_of(const Launch& launch);

}  // namespace tenter::runtime
