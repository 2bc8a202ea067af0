// Decides whether and how one call is fused.
#pragma once

#include <tenter/recurrent.h>

#include <optional>
#include <vector>

#include "cells/runtime/fallback.h"
#include "cells/runtime/launch.h"
#include "cells/record/recording.h"

namespace tenter::runtime {

struct CallPlan {
  std::optional<record::Obstacle> obstacle;  // If there is one, the call runs stepwise.
  Launch launch;
  std::vector<at::Tensor> arguments;  // Undefined where noise is still to be drawn.
  std::vector<record::Noise> noise;
  Fallback fallback;

  // Calls `attempt` as try_schedules() does, and notes the outcome.
  void try_on_gpu(absl::FunctionRef<void()> attempt);
};

// On a GPU, this compiles and checks the kernels of both passes.
CallPlan plan_call(Cell& cell, const detail::Sequence& sequence, const RecurrentOptions& options,
                   at::Float32Op tf32_setting);

}  // namespace tenter::runtime
