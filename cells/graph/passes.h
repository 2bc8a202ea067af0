// Rewrites that keep a graph's values, to rounding, and leave less work inside the loop.
#pragma once

#include "cells/graph/graph.h"

namespace tenter::graph {

// For a recorded step.
Graph optimize_forward(const Graph& graph);
// For the gradient of an optimized step, whose products are already split and merged.
Graph optimize_backward(const Graph& graph);

}  // namespace tenter::graph
