// When each node of a graph runs. A back end takes the steps a chunk at a time.
#pragma once

#include <vector>

#include "cells/graph/graph.h"

namespace tenter::graph {

enum class Phase : uint8_t {
  kSetup,   // once a call, on one row
  kBefore,  // on all rows of a chunk, before its loop
  kLoop,    // step by step: only what leads from one state to the next
  kAfter,   // on all rows of a chunk, after its loop
};
inline constexpr size_t kPhases = 4;

// By node.
std::vector<Phase> assign_phases(const Graph& graph);

// One source, product or sink; or a row-wise program, which can take its rows in any grouping.
struct Stage {
  Phase phase;
  bool row_wise;
  std::vector<NodeId> nodes;
};

// Stages in running order, with as few row-wise programs as the products allow.
std::vector<Stage> schedule(const Graph& graph);

}  // namespace tenter::graph
