#include "cells/graph/activity.h"

#include <algorithm>

namespace tenter::graph {
namespace {

bool is_wanted(const Graph& graph, const Node& product, const SlotSet& wanted) {
  return std::ranges::any_of(graph.weights[product.index].blocks,
                             [&](const Weight::Block& block) { return wanted[block.slot]; });
}

// By node: those that its gradient comes from. A next state's comes from the state itself.
std::vector<std::vector<NodeId>> find_dependents(const Graph& graph) {
  std::vector<std::vector<NodeId>> dependents(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kNext) dependents[node.inputs[0]].push_back(node.inputs[1]);
    if (is_sink(node.op) || is_comparison(node.op) || node.op == Op::kDetach) continue;
    for (size_t i = node.op == Op::kWhere ? 1 : 0; i < node.inputs.size(); ++i) {
      dependents[node.inputs[i]].push_back(id);
    }
  }
  return dependents;
}

}  // namespace

std::vector<bool> find_active(const Graph& graph, const SlotSet& wanted) {
  std::vector<NodeId> pending;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if ((node.op <= Op::kState && wanted[node.index]) ||
        (node.op == Op::kProduct && is_wanted(graph, node, wanted))) {
      pending.push_back(id);
    }
  }
  const std::vector<std::vector<NodeId>> dependents = find_dependents(graph);
  std::vector<bool> active(graph.size());
  while (!pending.empty()) {
    const NodeId id = pending.back();
    pending.pop_back();
    if (active[id]) continue;
    active[id] = true;
    pending.insert(pending.end(), dependents[id].begin(), dependents[id].end());
  }
  return active;
}

SlotSet active_results(const Graph& graph, const Slots& slots, const SlotSet& wanted) {
  const std::vector<bool> active = find_active(graph, wanted);
  SlotSet results(slots.results());
  for (const Node& node : graph.nodes) {
    if (is_sink(node.op)) results[node.index] = active[node.inputs[0]];
  }
  return results;
}

SlotSet saved_by_products(const Graph& graph, const SlotSet& wanted) {
  const std::vector<bool> active = find_active(graph, wanted);
  SlotSet saved(wanted.size());
  for (const Node& node : graph.nodes) {
    if (node.op != Op::kProduct) continue;
    if (active[node.inputs[0]]) saved[graph.weights[node.index].blocks[0].slot] = true;
    const Node& operand = graph[node.inputs[0]];
    if (operand.op == Op::kInput && is_wanted(graph, node, wanted)) saved[operand.index] = true;
  }
  return saved;
}

SlotSet arguments_read(const Graph& pass, const Slots& slots) {
  SlotSet read(slots.end_of_arguments());
  const auto mark = [&](int slot) {
    if (slot >= slots.input() && slot < slots.end_of_arguments()) read[slot] = true;
  };
  for (const Node& node : pass.nodes) {
    if (node.op <= Op::kState) mark(node.index);
    if (node.op != Op::kProduct) continue;
    for (const Weight::Block& block : pass.weights[node.index].blocks) mark(block.slot);
  }
  return read;
}

}  // namespace tenter::graph
