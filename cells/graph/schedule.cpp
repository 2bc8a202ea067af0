#include "cells/graph/schedule.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

namespace tenter::graph {
namespace {

bool is_row_wise(Op op) {
  return is_elementwise(op) || (op >= Op::kSlice && op <= Op::kRowSum) || op == Op::kNext;
}

}  // namespace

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

std::vector<Stage> schedule(const Graph& graph) {
  const std::vector<Phase> phases = assign_phases(graph);
  // The most products on a path to the node from the start of its phase.
  std::vector<int> depth(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    for (const NodeId input : node.inputs) {
      if (phases[input] == phases[id]) depth[id] = std::max(depth[id], depth[input]);
    }
    if (node.op == Op::kProduct) ++depth[id];
    if (is_sink(node.op) && node.op != Op::kNext) depth[id] = std::numeric_limits<int>::max();
  }

  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) {
    return std::tuple(phases[id], depth[id], is_row_wise(graph[id].op));
  });

  std::vector<Stage> stages;
  for (const NodeId id : order) {
    const bool row_wise = is_row_wise(graph[id].op);
    const bool continues =
        row_wise && !stages.empty() && stages.back().row_wise && stages.back().phase == phases[id];
    if (!continues) stages.push_back({phases[id], row_wise, {}});
    stages.back().nodes.push_back(id);
  }
  return stages;
}

}  // namespace tenter::graph
