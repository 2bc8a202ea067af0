// Chooses what a training pass saves for backward, which recomputes the rest.
#pragma once

#include <vector>

#include "cells/passes/derive.h"

namespace tenter::passes {

// A saved value has a slot, Signature::saved(), which the forward pass writes. A state also has
// saved_before(), which lags it by a step in a tensor of one more step. The caller fills that step
// with the first state, so that one tensor gives backward the state both before and after each
// step.
struct SavedValue {
  NodeId node;
  NodeId state = kNoNode;  // The state that `node` is the next value of, if backward reads it.
};

// The fewest numbers from which `derivative` follows without repeating a sizeable product.
std::vector<SavedValue> choose_saved(const Graph& forward, const Derivative& derivative);

Graph forward_with_saving(const Graph& forward, const Signature& signature,
                          const std::vector<SavedValue>& saved);

// Of a forward pass, only what leads to the next state or is saved.
Graph without_outputs(Graph forward, const Signature& signature);

// The gradient as a graph of its own. `derivative` may need less than `saved` was chosen for.
Graph backward_from_saved(const Derivative& derivative, const Signature& signature,
                          const std::vector<SavedValue>& saved);

}  // namespace tenter::passes
