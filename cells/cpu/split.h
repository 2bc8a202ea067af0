// Cuts wide values into parts that fit the L1 cache, so that each part can go through all its nests
// before the next one starts.
#pragma once

#include "cells/cpu/schedule.h"

namespace tenter::cpu {

// Nests that pass wide values to each other are split together, and only if each part of one reads
// just the same part of the others. `schedule` has no groups yet.
Schedule split_wide_values(const Schedule& schedule);

}  // namespace tenter::cpu
