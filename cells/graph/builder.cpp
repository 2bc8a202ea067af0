#include "cells/graph/builder.h"

#include <algorithm>
#include <numeric>

namespace tenter::graph {
namespace {

bool has_weight(Op op) { return op == Op::kProduct || op == Op::kAddOuter; }

Level level_of_source(Op op) {
  if (op == Op::kState) return Level::kRecurrent;
  return op == Op::kInput || op == Op::kConstant ? Level::kHoisted : Level::kUniform;
}

}  // namespace

Builder::Builder(Graph graph) : graph_(std::move(graph)) {
  for (NodeId id = 0; id < graph_.size(); ++id) known_.try_emplace(graph_[id], id);
  for (int i = 0; i < std::ssize(graph_.weights); ++i)
    known_weights_.try_emplace(graph_.weights[i], i);
}

Expr Builder::append(Node node) {
  node.level = level_of_source(node.op);
  for (const NodeId input : node.inputs) node.level = std::max(node.level, graph_[input].level);
  if (!is_sink(node.op)) {
    const auto [known, is_new] = known_.try_emplace(node, graph_.size());
    if (!is_new) return {this, known->second};
  }
  graph_.nodes.push_back(std::move(node));
  return {this, graph_.size() - 1};
}

Expr Builder::source(Op op, int width, int index) {
  return append({.op = op, .width = width, .index = index});
}

Expr Builder::literal(double value) {
  return append({.op = Op::kLiteral, .width = 1, .literal = value});
}

Expr Builder::elementwise(Op op, std::initializer_list<Expr> inputs) {
  Node node{.op = op};
  for (const Expr input : inputs) node.width = std::max(node.width, input.width());
  for (const Expr input : inputs) node.inputs.push_back(broadcast(input, node.width).id);
  return append(std::move(node));
}

int Builder::intern(const Weight& weight) {
  const auto [known, is_new] = known_weights_.try_emplace(weight, graph_.weights.size());
  if (is_new) graph_.weights.push_back(weight);
  return known->second;
}

Expr Builder::product(Expr rows, const Weight& weight, Expr addend) {
  Node node{.op = Op::kProduct,
            .width = weight.width_out(),
            .inputs = {rows.id},
            .index = intern(weight)};
  if (addend) node.inputs.push_back(addend.id);
  return append(std::move(node));
}

// NOLINTNEXTLINE(misc-no-recursion): slices and cats are flat, so this goes three deep at most.
Expr Builder::slice(Expr value, int first, int width) {
  const Node whole = value.node();
  if (width == whole.width) return value;
  if (whole.op == Op::kBroadcast) return broadcast((*this)[whole.inputs[0]], width);
  if (whole.op == Op::kSlice) return slice((*this)[whole.inputs[0]], whole.index + first, width);
  if (whole.op != Op::kCat) {
    return append({.op = Op::kSlice, .width = width, .inputs = {value.id}, .index = first});
  }
  std::vector<Expr> pieces;
  int start = 0;
  for (const NodeId piece : whole.inputs) {
    const int end = start + graph_[piece].width;
    const int from = std::max(start, first);
    const int to = std::min(end, first + width);
    if (from < to) pieces.push_back(slice((*this)[piece], from - start, to - from));
    start = end;
  }
  return cat(pieces);
}

// NOLINTNEXTLINE(misc-no-recursion)
Expr Builder::cat(std::span<const Expr> pieces) {
  std::vector<NodeId> flat;
  for (const Expr piece : pieces) {
    if (piece.node().op == Op::kCat) {
      flat.insert(flat.end(), piece.node().inputs.begin(), piece.node().inputs.end());
    } else {
      flat.push_back(piece.id);
    }
  }
  Node node{.op = Op::kCat};
  for (const NodeId id : flat) {
    const Node piece = graph_[id];
    node.width += piece.width;
    const Node last = node.inputs.empty() ? Node{} : graph_[node.inputs.back()];
    if (piece.op == Op::kSlice && last.op == Op::kSlice && last.inputs == piece.inputs &&
        last.index + last.width == piece.index) {
      node.inputs.back() = slice((*this)[last.inputs[0]], last.index, last.width + piece.width).id;
    } else {
      node.inputs.push_back(id);
    }
  }
  return node.inputs.size() == 1 ? (*this)[node.inputs[0]] : append(std::move(node));
}

Expr Builder::broadcast(Expr value, int width) {
  if (value.width() == width) return value;
  return append({.op = Op::kBroadcast, .width = width, .inputs = {value.id}});
}

Expr Builder::row_sum(Expr value) {
  if (value.width() == 1) return value;
  return append({.op = Op::kRowSum, .width = 1, .inputs = {value.id}});
}

Expr Builder::detach(Expr value) {
  return append({.op = Op::kDetach, .width = value.width(), .inputs = {value.id}});
}

void Builder::sink(Op op, std::initializer_list<Expr> inputs, int index) {
  Node node{.op = op, .width = inputs.begin()->width(), .index = index};
  for (const Expr input : inputs) node.inputs.push_back(input.id);
  append(std::move(node));
}

Expr Builder::emit(Node node) {
  if (node.op == Op::kSlice) return slice((*this)[node.inputs[0]], node.index, node.width);
  if (node.op != Op::kCat) return append(std::move(node));
  std::vector<Expr> pieces;
  for (const NodeId piece : node.inputs) pieces.push_back((*this)[piece]);
  return cat(pieces);
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.size());
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    if (is_sink(graph[id].op)) uses[id] = 1;
    if (uses[id] == 0) continue;
    for (const NodeId input : graph[id].inputs) ++uses[input];
  }
  return uses;
}

Graph Rewriter::run(const Graph& graph, Rule rule) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<NodeId> order(graph.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](NodeId id) { return graph[id].level; });

  Rewriter rewriter;
  rewriter.new_ids_.assign(graph.size(), kNoNode);
  for (const NodeId id : order) {
    if (uses[id] == 0) continue;
    Expr result = rule(rewriter, id);
    if (!result) {
      Node copy = graph[id];
      for (NodeId& input : copy.inputs) input = rewriter.new_ids_[input];
      if (has_weight(copy.op)) copy.index = rewriter.builder_.intern(graph.weights[copy.index]);
      result = rewriter.builder_.emit(std::move(copy));
    }
    rewriter.new_ids_[id] = result.id;
  }
  return rewriter.builder_.graph();
}

Graph prune(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& /*rewriter*/, NodeId /*id*/) { return Expr{}; });
}

}  // namespace tenter::graph
