// Finds the values that can be computed right where another nest wants them.
#pragma once

#include <vector>

#include "cells/cpu/timetable.h"

namespace tenter::cpu {

// Where a value lies within the columns of the nest that owns them.
struct Home {
  loops::NestId owner = -1;
  int offset = 0;
  // The owner is a state, and these are the columns of its next value. A state that is updated in
  // place has no others, and its own home says so too.
  bool is_next = false;
};

// By nest.
std::vector<Home> find_homes(const Timetable& timetable);

}  // namespace tenter::cpu
