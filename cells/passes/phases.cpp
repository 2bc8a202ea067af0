#include "cells/passes/phases.h"

namespace tenter::passes {

std::vector<Phase> assign_phases(const Graph& graph) {
  std::vector<bool> feeds_state(graph.size());
  std::vector<Phase> phases(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (node.op == Op::kNext) feeds_state[id] = true;
    if (feeds_state[id]) {
      for (const NodeId input : node.inputs) feeds_state[input] = true;
    }
    if (node.level == Level::kRecurrent || is_sink(node.op)) {
      phases[id] = feeds_state[id] ? Phase::kLoop : Phase::kAfter;
    } else {
      phases[id] = node.level == Level::kUniform ? Phase::kSetup : Phase::kBefore;
    }
  }
  return phases;
}

}  // namespace tenter::passes
