// Runs the two directions of a layer at the same time, where a single row leaves threads idle.
#pragma once

#include <array>
#include <optional>

#include "cells/runtime/choice.h"

namespace tenter::runtime {

struct Direction {
  record::Recurrence& recurrence;
  const record::Sequence& sequence;
  Settings settings;
};

// Whether scan_side_by_side() is worth a try.
bool leaves_threads_idle(at::Device device, int64_t batch);

// As scan() of each. It gives nothing, and has run nothing, unless both are fused and neither draws
// random numbers, captures or counts faults.
std::optional<std::array<Scanned, 2>> scan_side_by_side(const std::array<Direction, 2>& directions);

}  // namespace tenter::runtime
