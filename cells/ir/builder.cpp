#include "cells/ir/builder.h"

#include <algorithm>
#include <numeric>

#include "cells/ir/verify.h"

namespace tenter::ir {
namespace {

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
  decltype(Node::inputs) inputs{rows.id};
  if (addend) inputs.push_back(addend.id);
  return append(
      {.op = Op::kProduct, .width = weight.width_out(), .inputs = inputs, .index = intern(weight)});
}

Expr Builder::iota(int width) { return append({.op = Op::kIota, .width = width}); }

// NOLINTBEGIN(misc-no-recursion): each call goes one node down, and views and cats merge.
Expr Builder::view(Expr value, const IndexMap& map) {
  const Node& whole = value.node();
  if (map.is_slice() && map.width() == whole.width) return value;
  if (whole.op == Op::kView) {
    if (const auto both = map.through(whole.map)) return view((*this)[whole.inputs[0]], *both);
  } else if (whole.op == Op::kCat && whole.index == 1) {
    if (const Expr found = view_of_cat(Node(whole), map)) return found;
  }
  return append({.op = Op::kView, .width = map.width(), .inputs = {value.id}, .map = map});
}

Expr Builder::view_of_cat(const Node& cat, const IndexMap& map) {
  std::vector<Expr> pieces;
  int start = 0;
  for (const NodeId piece : cat.inputs) {
    const int end = start + graph_[piece].width;
    if (start <= map.lowest() && map.highest() < end) {
      return view((*this)[piece], map.shifted(-start));
    }
    const int from = std::max(start, map.lowest());
    const int to = std::min(end, map.highest() + 1);
    if (from < to && map.is_slice())
      pieces.push_back(slice((*this)[piece], from - start, to - from));
    start = end;
  }
  return pieces.empty() ? Expr{} : this->cat(pieces);
}

Expr Builder::cat(std::span<const Expr> pieces, int blocks) {
  std::vector<NodeId> flat;
  for (const Expr piece : pieces) {
    if (piece.node().op == Op::kCat && piece.node().index == blocks) {
      flat.insert(flat.end(), piece.node().inputs.begin(), piece.node().inputs.end());
    } else {
      flat.push_back(piece.id);
    }
  }
  const auto continues = [&](const Node& left, const Node& right) {
    return blocks == 1 && left.op == Op::kView && right.op == Op::kView &&
           left.inputs == right.inputs && left.map.is_slice() && right.map.is_slice() &&
           left.map.offset() + left.width == right.map.offset();
  };
  Node node{.op = Op::kCat, .index = blocks};
  for (const NodeId id : flat) {
    const int width = graph_[id].width;
    node.width += width;
    if (!node.inputs.empty() && continues(graph_[node.inputs.back()], graph_[id])) {
      const Node& last = graph_[node.inputs.back()];
      node.inputs.back() = slice((*this)[last.inputs[0]], last.map.offset(), last.width + width).id;
    } else {
      node.inputs.push_back(id);
    }
  }
  return node.inputs.size() == 1 ? (*this)[node.inputs[0]] : append(std::move(node));
}
// NOLINTEND(misc-no-recursion)

Expr Builder::broadcast(Expr value, int width) {
  return value.width() == width ? value : view(value, {0, {{width, 0}}});
}

Expr Builder::reduce(Op op, Expr value, Along along) {
  if (along.length == 1) return value;
  return append(
      {.op = op, .width = value.width() / along.length, .inputs = {value.id}, .along = along});
}

Expr Builder::cumulate(Expr terms, Expr factors, Along along) {
  if (along.length == 1) return terms;
  return append({.op = Op::kCumulate,
                 .width = terms.width(),
                 .inputs = {terms.id, broadcast(factors, terms.width()).id},
                 .along = along});
}

Expr Builder::gather(Expr source, Expr index, Along along) {
  return append({.op = Op::kGather,
                 .width = index.width() * along.inner,
                 .inputs = {source.id, index.id},
                 .along = along});
}

Expr Builder::scatter(Expr values, Expr index, Along along, int width) {
  return append(
      {.op = Op::kScatter, .width = width, .inputs = {values.id, index.id}, .along = along});
}

Expr Builder::detach(Expr value) {
  if (value.node().op == Op::kDetach) return value;
  return append({.op = Op::kDetach, .width = value.width(), .inputs = {value.id}});
}

Expr Builder::custom(std::span<const Expr> inputs, CustomBackward backward) {
  Node node{.op = Op::kCustom,
            .width = inputs[0].width(),
            .index = static_cast<int>(graph_.backwards.size())};
  for (const Expr input : inputs) node.inputs.push_back(input.id);
  graph_.backwards.push_back(std::move(backward));
  return append(std::move(node));
}

void Builder::sink(Op op, std::initializer_list<Expr> inputs, int index, Along along) {
  Node node{.op = op, .width = inputs.begin()->width(), .index = index, .along = along};
  for (const Expr input : inputs) node.inputs.push_back(input.id);
  append(std::move(node));
}

Expr Builder::emit(Node node) {
  if (node.op == Op::kView) return view((*this)[node.inputs[0]], node.map);
  if (node.op != Op::kCat) return append(std::move(node));
  std::vector<Expr> pieces;
  for (const NodeId piece : node.inputs) pieces.push_back((*this)[piece]);
  return cat(pieces, node.index);
}

Expr Builder::copy(const Graph& graph, NodeId id, absl::FunctionRef<NodeId(NodeId)> new_input) {
  Node node = graph[id];
  for (NodeId& input : node.inputs) input = new_input(input);
  if (has(node.op, kHasWeight)) node.index = intern(graph.weights[node.index]);
  if (node.op == Op::kCustom) {
    graph_.backwards.push_back(graph.backwards[node.index]);
    node.index = static_cast<int>(graph_.backwards.size()) - 1;
  }
  return emit(std::move(node));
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
      result =
          rewriter.builder_.copy(graph, id, [&](NodeId input) { return rewriter.new_ids_[input]; });
    }
    rewriter.new_ids_[id] = result.id;
  }
  verify(rewriter.builder_.graph());
  return rewriter.builder_.graph();
}

Graph prune(const Graph& graph) {
  return Rewriter::run(graph, [](Rewriter& /*rewriter*/, NodeId /*id*/) { return Expr{}; });
}

}  // namespace tenter::ir
