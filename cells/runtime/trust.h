// A fused call takes one recording for all its steps, which is right only if they are all alike. A
// step earns that trust: at first it is recorded once for each step of a call, as the plain loop
// would call it, until enough recordings have agreed.
#pragma once

#include "cells/record/recording.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

// A step that differs one time in fifty gets through one time in four hundred.
inline constexpr int64_t kAgreementsForTrust = 300;

// `first` is this call's recording, which `step` was compiled from, for `dtype`. Unless the step's
// author is trusted with that graph, compares it with those of up to `steps` - 1 more. Throws if
// they differ, since what the step has changed cannot be undone.
std::optional<record::Obstacle> vet_step(record::Recurrence& recurrence,
                                         const record::Sequence& sequence, at::ScalarType dtype,
                                         CompiledStep& step, const record::Recording& first,
                                         int64_t steps);

}  // namespace tenter::runtime
