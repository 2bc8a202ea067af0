// Gives each value of a pass its columns in the scratch matrices.
#pragma once

#include <array>
#include <vector>

#include "cells/cpu/instruction.h"
#include "cells/cpu/timetable.h"

namespace tenter::cpu {

struct Layout {
  std::vector<Place> places;          // By nest. That of a kNext is where the next state goes.
  std::vector<loops::NestId> owners;  // By nest: whose columns it lies in.
  std::array<int64_t, kScopes> columns{};
};

// Where alignment allows, the pieces of a cat are computed in place, and so is a next state. A
// value takes the columns of a dead one, if it can those of its own input.
Layout lay_out(const Timetable& timetable);

}  // namespace tenter::cpu
