// Puts the nests of a schedule in running order.
#pragma once

#include <vector>

#include "cells/cpu/schedule.h"

namespace tenter::cpu {

// With as few row-wise groups as the products allow.
std::vector<Group> group_into_stages(const Schedule& schedule);

}  // namespace tenter::cpu
