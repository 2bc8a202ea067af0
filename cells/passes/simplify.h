// Rewrites that keep a graph's values, to rounding, and leave less work inside the loop.
#pragma once

#include "cells/passes/names.h"

namespace tenter::passes {

// For a recorded step.
Graph optimize_forward(const Graph& graph);
// For the gradient of an optimized step, whose products are already split and merged.
Graph optimize_backward(const Graph& graph);

// Drops kDetach and kCustom, and what only their gradients need. No back end sees either.
Graph keep_only_values(const Graph& graph);

// Joins a sigmoid, or a difference such as 1 - gate, with the one multiplication that uses it. That
// spares an interpreter a pass over the row. The result cannot be derived.
Graph contract_gates(const Graph& graph);

// Makes a step, forward or backward, do nothing in the rows where slot `valid` holds 0: the state
// stays, stores get zeros, and sums get nothing. Rows meet only in sinks, so whatever else is
// computed there, NaN too, goes nowhere.
Graph skip_padding(const Graph& graph, int valid);

}  // namespace tenter::passes
