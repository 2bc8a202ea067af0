// Decides whether and how one call is fused.
#pragma once

#include <tenter/schedule.h>

#include <atomic>
#include <optional>
#include <vector>

#include "cells/fused/launch.h"
#include "cells/record/recording.h"

namespace tenter::fused {

struct CallPlan {
  std::optional<record::Obstacle> obstacle;  // If there is one, the rest is empty.
  Launch launch;
  std::vector<at::Tensor> arguments;  // Undefined where noise is still to be drawn.
  std::vector<record::Noise> noise;
};

// `repeatable` is the hash of the cell's last recording that was shown to repeat.
CallPlan plan_call(Cell& cell, const detail::Sequence& sequence, Schedule schedule,
                   std::atomic<size_t>& repeatable);

}  // namespace tenter::fused
