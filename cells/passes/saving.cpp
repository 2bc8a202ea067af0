#include "cells/passes/saving.h"

#include <algorithm>

#include "cells/passes/min_cut.h"
#include "cells/passes/simplify.h"

namespace tenter::passes {
namespace {

// Up to this depth, redoing a product costs less than a round trip to memory.
constexpr int kCheapProductDepth = 16;

bool is_costly(const Graph& graph, const Node& node) {
  return node.op == Op::kProduct && graph[node.inputs[0]].width > kCheapProductDepth;
}

// Or a view of one, which its gradient may share.
bool is_maximum(const Graph& graph, NodeId id) {
  while (graph[id].op == Op::kView) id = graph[id].inputs[0];
  return graph[id].op == Op::kMax;
}

// What it takes to recompute a node.
std::span<const NodeId> operands(const Node& node) {
  return std::span(node.inputs).first(node.op == Op::kCustom ? 1 : node.inputs.size());
}

// The forward nodes that the gradient's own nodes read.
std::vector<bool> read_by_gradient(const Graph& forward, const Graph& joint) {
  const std::vector<int> uses = count_uses(joint);
  std::vector<bool> read(joint.size());
  for (NodeId id = forward.size(); id < joint.size(); ++id) {
    if (uses[id] == 0) continue;
    for (const NodeId input : joint[id].inputs) read[input] = true;
  }
  return read;
}

// Saving a number costs this many times as much as reading an input again.
constexpr int64_t kCostOfSaving = 3;

// A minimum cut between the gradient and what is costly to have again. A node is an edge as wide as
// itself. Without `in_history`, that includes the states and the inputs, and with it only products.
std::vector<bool> cheapest_cut(const Graph& forward, const std::vector<bool>& needed,
                               const std::vector<bool>* in_history) {
  const auto entry = [](NodeId id) { return 2 * id; };
  const auto exit = [](NodeId id) { return (2 * id) + 1; };
  const auto is_free = [&](NodeId id) {
    return forward[id].level == Level::kUniform || (in_history != nullptr && (*in_history)[id]);
  };
  const int source = entry(forward.size());
  const int sink = exit(forward.size());
  FlowNetwork network(sink + 1);
  for (NodeId id = 0; id < forward.size(); ++id) {
    const Node& node = forward[id];
    if (is_sink(node.op) || is_free(id)) continue;
    network.connect(entry(id), exit(id), node.width * (node.op == Op::kInput ? 1 : kCostOfSaving));
    if (needed[id]) network.connect(exit(id), sink, FlowNetwork::kUnlimited);
    if (is_costly(forward, node) ||
        (in_history == nullptr && (node.op == Op::kState || node.op == Op::kInput))) {
      network.connect(source, entry(id), FlowNetwork::kUnlimited);
    } else {
      for (const NodeId input : operands(node)) {
        network.connect(exit(input), entry(id), FlowNetwork::kUnlimited);
      }
    }
  }
  const std::vector<bool> recomputed = std::move(network).min_cut(source, sink);
  std::vector<bool> cut(forward.size());
  for (NodeId id = 0; id < forward.size(); ++id) {
    cut[id] = recomputed[exit(id)] && !recomputed[entry(id)] && !is_free(id) &&
              !has(forward[id].op, ir::kSource);
  }
  return cut;
}

// The states, and their next values, which the history of the states holds too.
std::vector<bool> find_history(const Graph& forward) {
  std::vector<bool> in_history(forward.size());
  for (const Node& node : forward.nodes) {
    if (node.op != Op::kNext) continue;
    in_history[node.inputs[1]] = true;
    // A maximum is recomputed, because it must equal one of its recomputed terms to the last bit.
    const Node& next = forward[node.inputs[0]];
    if (next.level != Level::kUniform && !is_maximum(forward, node.inputs[0]))
      in_history[node.inputs[0]] = true;
  }
  return in_history;
}

struct Saving {
  std::vector<SavedValue> values;
  int64_t saved_width = 0;
  int64_t input_width = 0;  // Of those that backward reads.

  int64_t cost() const { return (kCostOfSaving * saved_width) + input_width; }
};

Saving saving_by(const Graph& forward, std::vector<bool> needed, const std::vector<bool>& cut,
                 const std::vector<bool>& in_history) {
  Saving saving;
  for (NodeId id = forward.size() - 1; id >= 0; --id) {
    if (!needed[id] || in_history[id]) continue;
    if (cut[id]) {
      saving.values.push_back({id});
    } else {
      for (const NodeId input : operands(forward[id])) needed[input] = true;
      if (forward[id].op == Op::kInput) saving.input_width += forward[id].width;
    }
  }
  for (const Node& node : forward.nodes) {
    if (node.op != Op::kNext) continue;
    const NodeId next = node.inputs[0];
    const NodeId state = node.inputs[1];
    if (needed[state] || (needed[next] && in_history[next])) saving.values.push_back({next, state});
  }
  for (const SavedValue& value : saving.values) saving.saved_width += forward[value.node].width;
  return saving;
}

}  // namespace

std::vector<SavedValue> choose_saved(const Graph& forward, const Derivative& derivative) {
  const std::vector<bool> needed = read_by_gradient(forward, derivative.graph);
  // Backward nearly always reads the states. But one value in their place may spare it the inputs
  // too, as a spiking neuron's potential does.
  const std::vector<bool> history = find_history(forward);
  const Saving usual = saving_by(forward, needed, cheapest_cut(forward, needed, &history), history);
  const Saving other = saving_by(forward, needed, cheapest_cut(forward, needed, nullptr),
                                 std::vector<bool>(forward.size()));
  const bool is_better = other.cost() < usual.cost() && other.saved_width <= usual.saved_width;
  return (is_better ? other : usual).values;
}

Graph forward_with_saving(const Graph& forward, const Signature& signature,
                          const std::vector<SavedValue>& saved) {
  Builder builder(forward);
  for (int i = 0; i < std::ssize(saved); ++i) {
    builder.sink(Op::kStore, {builder[saved[i].node]}, signature.saved(i));
  }
  return keep_only_values(builder.graph());
}

Graph without_outputs(Graph forward, const Signature& signature) {
  for (Node& node : forward.nodes) {
    if (is_sink(node.op) && node.op != Op::kNext && node.index < signature.size()) {
      node = {.op = Op::kLiteral, .width = 1};
    }
  }
  return prune(forward);
}

Graph backward_from_saved(const Derivative& derivative, const Signature& signature,
                          const std::vector<SavedValue>& saved) {
  std::vector<int> slot_of(derivative.graph.size(), -1);
  for (int i = 0; i < std::ssize(saved); ++i) {
    const bool is_recomputed =
        saved[i].state != kNoNode && is_maximum(derivative.graph, saved[i].node);
    if (!is_recomputed) slot_of[saved[i].node] = signature.saved(i);
    if (saved[i].state != kNoNode) slot_of[saved[i].state] = signature.saved_before(i);
  }
  return optimize_backward(
      keep_only_values(Rewriter::run(derivative.graph, [&](Rewriter& to, NodeId id) -> Expr {
        if (slot_of[id] < 0) return {};
        return to.builder().source(Op::kInput, derivative.graph[id].width, slot_of[id]);
      })));
}

}  // namespace tenter::passes
