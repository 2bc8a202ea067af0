// Puts the nests of a timetable with machine code in running order.
//
// A sweep is a run of compiled nests with the same number of iterations. It takes each vector
// through all of them, so a value that no other sweep reads stays in registers.
#pragma once

#include <span>
#include <vector>

#include "cells/cpu/timetable.h"

namespace tenter::cpu {

// Sets the groups, the sweep of each compiled nest, and the storage of those that need none.
void group_into_sweeps(Timetable& timetable);

// Of a compiled group.
std::vector<std::span<const loops::NestId>> sweeps_of(const Timetable& timetable,
                                                      const Group& group);

}  // namespace tenter::cpu
