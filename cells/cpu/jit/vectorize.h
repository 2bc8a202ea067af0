// From the sweeps of a compiled stage to operations on vectors.
#pragma once

#include <span>

#include "cells/cpu/jit/routine.h"
#include "cells/cpu/layout.h"

namespace tenter::cpu::jit {

struct LoweredPass {
  const Timetable& timetable;
  const Layout& layout;
  const Variant& variant;
  std::span<const int> indices;  // By nest: what an Instruction's `index` would be.
};

// It has no blocks if the group has nothing to do.
Routine vectorize(const LoweredPass& pass, const Group& group);

}  // namespace tenter::cpu::jit
