// What a call does when a GPU's kernels cannot be used: it runs per step, and last of all stepwise.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>

#include "cells/cuda/target.h"

namespace tenter::runtime {

struct Fallback {
  std::string trouble;  // Why the call does not run as chosen. Empty if it does.
  bool stepwise = false;
};

// Calls `attempt`. If that throws cuda::Unavailable, sets the per-step schedule and calls it again.
Fallback try_schedules(cuda::Target& target, absl::FunctionRef<void()> attempt);

// Once for each trouble on a device, however many layers and calls meet it.
void warn_of(const Fallback& fallback, const cuda::Target& target, const std::string& subject);

}  // namespace tenter::runtime
