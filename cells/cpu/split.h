// Cuts wide values into parts that fit the L1 cache, so that each part can go through all its nests
// before the next one starts.
#pragma once

#include "cells/cpu/timetable.h"

namespace tenter::cpu {

// Nests that pass wide values to each other are split together, and only if each part of one reads
// just the same part of the others. `timetable` has no groups yet.
Timetable split_wide_values(const Timetable& timetable);

// Whether it is a source or sink that takes each column of its slot on its own, and so can be cut.
bool is_column_wise_access(ir::Op op);

// Whether all that the load reads lies in `size` columns from `first` on.
bool reads_within(const loops::Nest& nest, const loops::Load& load, int first, int size);

}  // namespace tenter::cpu
