// A whole fused sequence as one node of the autograd graph.
#pragma once

#include <array>
#include <optional>

#include "cells/runtime/choice.h"

namespace tenter::runtime {

// Nothing if a GPU refuses its kernels after all, or they cannot hold the call's integers. The
// choice then has an obstacle.
std::optional<Scanned> run_fused(Choice& choice);

// Two calls on the CPU as one node, without noise, taps or faults. Both train, or neither. With
// `at_once`, each takes a thread of its own in both passes.
std::array<Scanned, 2> run_fused(std::array<Choice, 2>& choices, bool at_once);

}  // namespace tenter::runtime
