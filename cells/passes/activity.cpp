#include "cells/passes/activity.h"

#include <algorithm>

namespace tenter::passes {
namespace {

bool is_wanted(const Graph& graph, const Node& product, const SlotSet& wanted) {
  return std::ranges::any_of(graph.weights[product.index].blocks,
                             [&](const Weight::Block& block) { return wanted[block.slot]; });
}

std::span<const NodeId> differentiable_inputs(const Graph& graph, const Node& node) {
  const std::span<const NodeId> all = node.inputs;
  if (has(node.op, ir::kSink | ir::kCompares) || node.op == Op::kDetach) return {};
  if (node.op == Op::kCustom) return all.subspan(1, graph.backwards[node.index].arguments);
  if (node.op == Op::kWhere) return all.subspan(1);
  return has(node.op, ir::kTakesIndex) ? all.first(1) : all;
}

// By node: those that its gradient comes from. A next state's comes from the state itself.
std::vector<std::vector<NodeId>> find_dependents(const Graph& graph) {
  std::vector<std::vector<NodeId>> dependents(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.op == Op::kNext) dependents[node.inputs[0]].push_back(node.inputs[1]);
    for (const NodeId input : differentiable_inputs(graph, node)) dependents[input].push_back(id);
  }
  return dependents;
}

}  // namespace

std::vector<int> first_active_steps(const Graph& graph, const SlotSet& wanted) {
  std::vector<NodeId> pending;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if ((has(node.op, ir::kReadsSlot) && wanted[node.index]) ||
        (node.op == Op::kProduct && is_wanted(graph, node, wanted))) {
      pending.push_back(id);
    }
  }
  const std::vector<std::vector<NodeId>> dependents = find_dependents(graph);
  std::vector<int> first(graph.size(), kNeverActive);
  for (int step = 0; !pending.empty(); ++step) {
    std::vector<NodeId> next_step;
    while (!pending.empty()) {
      const NodeId id = pending.back();
      pending.pop_back();
      if (first[id] != kNeverActive) continue;
      first[id] = step;
      for (const NodeId dependent : dependents[id])
        (graph[dependent].op == Op::kState ? next_step : pending).push_back(dependent);
    }
    pending = std::move(next_step);
  }
  return first;
}

std::vector<bool> find_active(const Graph& graph, const SlotSet& wanted) {
  std::vector<bool> active;
  for (const int step : first_active_steps(graph, wanted)) active.push_back(step != kNeverActive);
  return active;
}

SlotSet active_results(const Graph& graph, const Signature& signature, const SlotSet& wanted) {
  const std::vector<bool> active = find_active(graph, wanted);
  SlotSet results(signature.size());
  for (const Node& node : graph.nodes) {
    if (is_sink(node.op)) results[node.index] = active[node.inputs[0]];
  }
  return results;
}

SlotSet saved_by_loop(const Graph& graph, const SlotSet& wanted) {
  const std::vector<bool> active = find_active(graph, wanted);
  SlotSet saved(wanted.size());
  const auto save_if_input = [&](NodeId id) {
    if (graph[id].op == Op::kView) id = graph[id].inputs[0];
    if (graph[id].op == Op::kInput) saved[graph[id].index] = true;
  };
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kMul) {
      if (active[node.inputs[0]]) save_if_input(node.inputs[1]);
      if (active[node.inputs[1]]) save_if_input(node.inputs[0]);
    } else if (node.op == Op::kProduct) {
      if (active[node.inputs[0]]) saved[graph.weights[node.index].blocks[0].slot] = true;
      if (is_wanted(graph, node, wanted)) save_if_input(node.inputs[0]);
    }
  }
  return saved;
}

SlotSet arguments_read(const Graph& pass, const Signature& signature) {
  SlotSet read(signature.size());
  const auto mark = [&](int slot) {
    if (slot < signature.size()) read[slot] = true;
  };
  for (const Node& node : pass.nodes) {
    if (has(node.op, ir::kReadsSlot)) mark(node.index);
    if (node.op != Op::kProduct) continue;
    for (const Weight::Block& block : pass.weights[node.index].blocks) mark(block.slot);
  }
  return read;
}

}  // namespace tenter::passes
