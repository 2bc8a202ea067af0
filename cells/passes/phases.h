// When each node of a graph runs. A back end takes the steps a chunk at a time.
#pragma once

#include <vector>

#include "cells/passes/names.h"

namespace tenter::passes {

enum class Phase : uint8_t {
  kSetup,   // once a call, on one row
  kBefore,  // on all rows of a chunk, before its loop
  kLoop,    // step by step: only what leads from one state to the next
  kAfter,   // on all rows of a chunk, after its loop
};
inline constexpr size_t kPhases = 4;

// By node.
std::vector<Phase> assign_phases(const Graph& graph);

}  // namespace tenter::passes
