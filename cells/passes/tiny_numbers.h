// Whether a step may take denormal numbers for zero.
//
// A state that decays in silence ends up among them, and x86 processors then take many times as
// long. But 0 / tiny is 0 where 0 / 0 is NaN, so only some steps can do without them.
#pragma once

#include <span>

#include "cells/passes/names.h"

namespace tenter::passes {

// For a recorded step. True if it divides by, compares, or takes a root, power or logarithm of what
// may be tiny; if its scalars are extreme; or if its state can grow from step to step other than
// through a sigmoid or the tanh of a product. In training, a kink at zero counts too.
bool can_tell_tiny_from_zero(const Graph& graph, std::span<const double> scalars, bool trains);

}  // namespace tenter::passes
