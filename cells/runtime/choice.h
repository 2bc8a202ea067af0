// Decides whether and how one call is fused.
#pragma once

#include <tenter/export.h>

#include <optional>
#include <vector>

#include "cells/record/recording.h"
#include "cells/runtime/fallback.h"
#include "cells/runtime/launch.h"

namespace tenter::runtime {

// What the caller may say of that.
struct Settings {
  Fusion fusion = Fusion::kAuto;
  Schedule schedule = Schedule::kAuto;
  int64_t segment_steps = 0;
  at::Float32Op tf32_setting = at::Float32Op::MATMUL;
};

struct Choice {
  std::optional<record::Obstacle> obstacle;  // If there is one, the call runs stepwise.
  Launch launch;
  Tensors arguments;  // By slot. Undefined where noise is still to be drawn.
  std::vector<record::Noise> noise;
  std::vector<record::RowType> outputs, last_state;
  std::vector<record::Tap> taps;
  Fallback fallback;
  std::optional<at::ScalarType> widened;  // A 16-bit dtype that is computed in float32.

  // Calls `attempt` as try_schedules() does, and notes the outcome.
  void try_on_gpu(absl::FunctionRef<void()> attempt);
};

// On a GPU, this compiles and checks the kernels of both passes. See record::RecordOptions for a
// survey.
TENTER_API Choice choose_path(record::Recurrence& recurrence, const record::Sequence& sequence,
                              const Settings& settings, bool survey = false);

}  // namespace tenter::runtime
