#include "cells/passes/simplify.h"

#include <algorithm>

#include "cells/ir/arrange.h"

namespace tenter::passes {
namespace {

bool is_recurrent(const Node& node) { return node.level == Level::kRecurrent; }

// cat({x, h}) * W becomes x * W[:n] + h * W[n:], so that the first half can leave the loop.
Graph split_products(const Graph& graph) {
  return Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    const Node& product = graph[id];
    if (product.op != Op::kProduct) return {};
    if (graph[product.inputs[0]].op != Op::kCat || graph[product.inputs[0]].index != 1) return {};
    const auto& pieces = graph[product.inputs[0]].inputs;
    Expr sum;
    int first_row = 0;
    for (size_t next = 0; next < pieces.size();) {
      const bool recurrent = is_recurrent(graph[pieces[next]]);
      std::vector<Expr> run;
      while (next < pieces.size() && is_recurrent(graph[pieces[next]]) == recurrent) {
        run.push_back(to[pieces[next++]]);
      }
      const Expr rows = to.builder().cat(run);
      Weight band = graph.weights[product.index];
      band.rows = rows.width();
      for (Weight::Block& block : band.blocks) block.first_row += first_row;
      first_row += band.rows;
      const Expr term = to.builder().product(rows, band);
      sum = sum ? sum + term : term;
    }
    return sum;
  });
}

// Each product takes the sum so far as its addend. For that, a sum of products, biases and at most
// one hoisted term is reordered: biases first, recurrent products last. Any other sum keeps its
// order, because a state that took the terms one by one would gather the rounding of each.
Graph fold_sums(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  const auto can_take_addend = [&](NodeId id) {
    return graph[id].op == Op::kProduct && graph[id].inputs.size() == 1 && uses[id] == 1;
  };
  const auto is_inner_sum = [&](NodeId id) { return graph[id].op == Op::kAdd && uses[id] == 1; };
  // The terms that are neither products nor biases. A recurrent one counts for two.
  std::vector<int> other_terms(graph.size());
  std::vector<bool> inside_sum(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kAdd || uses[id] == 0) continue;
    for (const NodeId input : graph[id].inputs) {
      if (is_inner_sum(input)) {
        other_terms[id] += other_terms[input];
      } else if (!can_take_addend(input) && graph[input].level != Level::kUniform) {
        other_terms[id] += is_recurrent(graph[input]) ? 2 : 1;
      }
    }
    for (const NodeId input : graph[id].inputs) {
      inside_sum[input] = is_inner_sum(input) && other_terms[id] <= 1;
    }
  }

  return Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    if (graph[id].op != Op::kAdd || inside_sum[id]) return {};
    std::vector<NodeId> terms;
    std::vector<NodeId> sums{id};
    while (!sums.empty()) {
      const Node& sum = graph[sums.back()];
      sums.pop_back();
      for (const NodeId input : sum.inputs) (inside_sum[input] ? sums : terms).push_back(input);
    }
    if (std::ranges::none_of(terms, can_take_addend)) return {};
    std::ranges::sort(terms, {}, [&](NodeId term) {
      return std::tuple(graph[term].level, can_take_addend(term), term);
    });
    Expr sum;
    for (const NodeId term : terms) {
      const Node& node = graph[term];
      if (can_take_addend(term)) {
        sum = to.builder().product(to[node.inputs[0]], graph.weights[node.index], sum);
      } else {
        sum = sum ? sum + to[term] : to[term];
      }
    }
    return sum;
  });
}

Expr merged_product(const Graph& graph, const std::vector<NodeId>& products, Rewriter& to) {
  Builder& builder = to.builder();
  Weight weight{.rows = graph.weights[graph[products[0]].index].rows};
  std::vector<Expr> addends;
  bool any_addend = false;
  for (const NodeId id : products) {
    const Node& product = graph[id];
    std::ranges::copy(graph.weights[product.index].blocks, std::back_inserter(weight.blocks));
    const bool has_addend = product.inputs.size() == 2;
    any_addend |= has_addend;
    addends.push_back(has_addend ? to[product.inputs[1]] : ir::filled(builder, 0, product.width));
  }
  const Expr rows = to[graph[products[0]].inputs[0]];
  return builder.product(rows, weight, any_addend ? builder.cat(addends) : Expr{});
}

// Products with a common operand become slices of one wider product.
Graph merge_products(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  // An addend of a lower level cannot depend on another product of the group.
  const auto can_merge = [&](NodeId id) {
    const Node& node = graph[id];
    return node.op == Op::kProduct && uses[id] > 0 &&
           (node.inputs.size() == 1 || graph[node.inputs[1]].level < graph[node.inputs[0]].level);
  };
  std::vector<std::vector<NodeId>> products_of(graph.size());
  std::vector<int> first_column(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!can_merge(id)) continue;
    std::vector<NodeId>& group = products_of[graph[id].inputs[0]];
    if (!group.empty()) first_column[id] = first_column[group.back()] + graph[group.back()].width;
    group.push_back(id);
  }

  std::vector<Expr> merged(graph.size());
  return Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    if (!can_merge(id)) return {};
    const NodeId operand = graph[id].inputs[0];
    if (!merged[operand]) merged[operand] = merged_product(graph, products_of[operand], to);
    return to.builder().slice(merged[operand], first_column[id], graph[id].width);
  });
}

// a * b + c becomes one operation, unless that would pull a * b into the loop. So does a + -b.
Graph contract_multiply_adds(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    const Node& sum = graph[id];
    if (sum.op != Op::kAdd) return {};
    for (const int side : {1, 0}) {
      const Node& term = graph[sum.inputs[side]];
      if (term.op == Op::kMul && uses[sum.inputs[side]] == 1 && term.level == sum.level) {
        return MulAdd(to[term.inputs[0]], to[term.inputs[1]], to[sum.inputs[1 - side]]);
      }
      if (term.op == Op::kNeg) return to[sum.inputs[1 - side]] - to[term.inputs[0]];
    }
    return {};
  });
}

}  // namespace

Graph optimize_forward(const Graph& graph) {
  return prune(contract_multiply_adds(merge_products(fold_sums(split_products(graph)))));
}

Graph optimize_backward(const Graph& graph) {
  return prune(contract_multiply_adds(fold_sums(graph)));
}

Graph keep_only_values(const Graph& graph) {
  return prune(Rewriter::run(graph, [&](Rewriter& to, NodeId id) {
    const Node& node = graph[id];
    return node.op == Op::kDetach || node.op == Op::kCustom ? to[node.inputs[0]] : Expr{};
  }));
}

Graph contract_gates(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  return prune(Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    const Node& node = graph[id];
    if (node.op != Op::kMul && node.op != Op::kMulAdd) return {};
    for (const int side : {0, 1}) {
      const Node& gate = graph[node.inputs[side]];
      if (uses[node.inputs[side]] != 1 || gate.level != node.level) continue;
      const Expr value = to[node.inputs[1 - side]];
      if (gate.op == Op::kSigmoid) {
        const Expr opening = to[gate.inputs[0]];
        return node.op == Op::kMul ? Gate(opening, value)
                                   : GateAdd(opening, value, to[node.inputs[2]]);
      }
      if (gate.op == Op::kSub && node.op == Op::kMul)
        return SubMul(to[gate.inputs[0]], to[gate.inputs[1]], value);
    }
    return {};
  }));
}

Graph skip_padding(const Graph& graph, int valid) {
  return Rewriter::run(graph, [&](Rewriter& to, NodeId id) -> Expr {
    if (!is_sink(graph[id].op)) return {};
    Builder& builder = to.builder();
    Node sink = graph[id];
    const Expr otherwise = sink.op == Op::kNext ? to[sink.inputs[1]] : builder.literal(0);
    for (NodeId& input : sink.inputs) {
      input = Where(builder.source(Op::kInput, 1, valid), to[input], otherwise).id;
    }
    if (sink.op == Op::kNext) sink.inputs[1] = otherwise.id;
    if (sink.op == Op::kAddOuter) sink.index = builder.intern(graph.weights[sink.index]);
    return builder.emit(std::move(sink));
  });
}

}  // namespace tenter::passes
