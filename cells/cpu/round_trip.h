// Runs a segment forward and then backward for one part of one row at a time. What it saves on the
// way then stays in the L2 cache, where that of the whole batch would not.
#pragma once

#include <optional>
#include <span>

#include "cells/cpu/run.h"

namespace tenter::cpu {

struct ProgramCall {
  const Program& program;
  const Arguments& arguments;
};

// The slots of a saved value, as each step finds it and as the step leaves it.
struct History {
  int before;
  int after;
  int64_t width;
  std::optional<int> first_state;  // What the first step finds, if the value is a state.
};

// Does nothing, and returns false, unless that suits the two. It writes neither to the histories'
// slots nor to those of the last states.
template <class T>
bool run_round_trip(ProgramCall forward, ProgramCall backward, std::span<const History> histories);

}  // namespace tenter::cpu
