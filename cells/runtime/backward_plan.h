// Which backward pass serves which steps. As in a plain loop, the last steps may lack gradients
// that the earlier ones get through the state.
#pragma once

#include <vector>

#include "cells/runtime/launch.h"

namespace tenter::runtime {

struct Stretch {
  const CompiledStep::Backward* backward;
  int64_t steps;
  SlotSet passed_on;  // The results that have a gradient in the step before it.
};

// In the order in which they run. `gradients` are by slot, and only those of results count.
std::vector<Stretch> plan_backward(const Launch& launch, const Tensors& gradients);

}  // namespace tenter::runtime
