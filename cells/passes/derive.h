// Reverse-mode differentiation of a step. The gradient is itself a recurrence, run from the last
// step to the first, whose state is the gradient of the forward state.
#pragma once

#include <vector>

#include "cells/passes/activity.h"

namespace tenter::passes {

struct Derivative {
  // The forward nodes under their own numbers, less the sinks, and then the gradient's nodes.
  Graph graph;
  // The forward nodes that get a gradient.
  std::vector<bool> reached;
  // The arguments that get one. For a state, it goes on to the step before.
  SlotSet arguments;
};

// `wanted` marks the arguments that require a gradient, and `given` the results that have one. As
// in autograd, an absent gradient is not a zero: it never meets an infinity. Where only some rows
// lack one, it has to be; with `keep_zeros`, a zero then stays one through a point such as sqrt(0).
Derivative derive(const Graph& forward, const Signature& signature, const SlotSet& wanted,
                  const SlotSet& given, bool keep_zeros = false);

}  // namespace tenter::passes
