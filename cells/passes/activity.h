// Which values of a step need a gradient, as autograd would decide it for a plain loop.
#pragma once

#include <limits>
#include <vector>

#include "cells/passes/names.h"

namespace tenter::passes {

// By node: those that have a derivative by a `wanted` argument, in this step or an earlier one.
std::vector<bool> find_active(const Graph& graph, const SlotSet& wanted);

// By node: the first step in which it is active, or kNeverActive.
inline constexpr int kNeverActive = std::numeric_limits<int>::max();
std::vector<int> first_active_steps(const Graph& graph, const SlotSet& wanted);

// The results that are active after a step, and so require a gradient.
SlotSet active_results(const Graph& graph, const Signature& signature, const SlotSet& wanted);

// The arguments that a plain loop would save for the backward pass of a product or multiplication.
// It would refuse that pass after a write to one of them.
SlotSet saved_by_loop(const Graph& graph, const SlotSet& wanted);

// The arguments that a pass reads.
SlotSet arguments_read(const Graph& pass, const Signature& signature);

}  // namespace tenter::passes
