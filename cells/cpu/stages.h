// Puts the nests of a timetable in running order.
#pragma once

#include <utility>
#include <vector>

#include "cells/cpu/timetable.h"

namespace tenter::cpu {

// Outside the loop, a source or sink takes a whole chunk at once, unless its value is wide.
bool is_row_wise(const Timetable& timetable, loops::NestId id);

// What runs once for each band counts as a phase of its own, before the loop's.
std::pair<passes::Phase, bool> phase_of(const Timetable& timetable, loops::NestId id);

// For a timetable without machine code. With as few row-wise groups as the products allow.
std::vector<Group> group_into_stages(const Timetable& timetable);

}  // namespace tenter::cpu
