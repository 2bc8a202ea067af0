// Puts the nests of a timetable in running order.
#pragma once

#include <vector>

#include "cells/cpu/timetable.h"

namespace tenter::cpu {

// With as few row-wise groups as the products allow.
std::vector<Group> group_into_stages(const Timetable& timetable);

}  // namespace tenter::cpu
