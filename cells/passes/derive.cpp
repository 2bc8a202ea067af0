#include "cells/passes/derive.h"

#include <algorithm>
#include <array>
#include <map>
#include <numbers>
#include <set>

#include "cells/ir/arrange.h"

namespace tenter::passes {
namespace {

// The gradients of an element-wise node's inputs.
std::array<Expr, 3> elementwise_derivatives(Expr y, Expr g) {
  Builder& builder = *y.builder;
  const Node node = y.node();  // NOLINT(*-copy-initialization): building moves the nodes.
  const auto input = [&](size_t i) {
    return i < node.inputs.size() ? builder[node.inputs[i]] : Expr{};
  };
  const auto K = [&](double value) { return builder.literal(value); };  // NOLINT(*-naming)
  const Expr a = input(0);
  const Expr b = input(1);
  const Expr c = input(2);
  const Expr none;
  // NOLINTBEGIN(bugprone-branch-clone)
  switch (node.op) {
#define TENTER_OP(Name, arity, traits, aten_name, aten, formula, ...) \
  case Op::k##Name:                                                   \
    return {__VA_ARGS__};
#include "cells/ir/ops.def"
    default:
      return {};
  }
  // NOLINTEND(bugprone-branch-clone)
}

Graph without_sinks(Graph graph) {
  for (Node& node : graph.nodes) {
    if (is_sink(node.op)) node = {.op = Op::kLiteral, .width = 0};  // Equal to no value.
  }
  return graph;
}

class Deriver {
 public:
  Deriver(const Graph& forward, const Signature& signature, const SlotSet& wanted,
          const SlotSet& given, bool keep_zeros)
      : forward_(forward),
        signature_(signature),
        wanted_(wanted),
        given_(given),
        keep_zeros_(keep_zeros),
        active_(find_active(forward, wanted)),
        builder_(without_sinks(forward)),
        terms_(forward.size()),
        last_slots_(signature.size()),
        result_{.reached = std::vector<bool>(forward.size()), .arguments = SlotSet(wanted.size())} {
    for (const auto [first, last] : signature.states()) last_slots_[first] = last;
  }

  Derivative run() && {
    for (NodeId id = 0; id < forward_.size(); ++id) {
      if (is_sink(forward_[id].op)) seed(forward_[id]);
    }
    for (NodeId id = forward_.size() - 1; id >= 0; --id) {
      result_.reached[id] = !terms_[id].empty();
      if (forward_[id].op == Op::kState) {
        carry(id);
      } else if (result_.reached[id]) {
        propagate(id);
      }
    }
    result_.graph = builder_.graph();
    return std::move(result_);
  }

 private:
  // A contribution to the gradient of some of a node's columns.
  struct Term {
    int first;
    Expr value;
    int end() const { return first + value.width(); }
  };

  void add(NodeId id, Expr value, int first = 0) {
    if (value && active_[id]) terms_[id].push_back({first, value});
  }

  void add(NodeId id, const std::vector<Term>& terms, int first = 0) {
    for (const Term& term : terms) add(id, term.value, first + term.first);
  }

  // The sum of a node's terms, as disjoint terms from left to right. Columns may be missing.
  std::vector<Term> sum_terms(NodeId id) {
    std::set<int> edges;
    for (const Term& term : terms_[id]) edges.insert({term.first, term.end()});
    std::map<int, Expr> sums;
    for (const Term& term : terms_[id]) {
      for (auto edge = edges.find(term.first); *edge < term.end(); ++edge) {
        const Expr part = builder_.slice(term.value, *edge - term.first, *std::next(edge) - *edge);
        Expr& sum = sums[*edge];
        sum = sum ? sum + part : part;
      }
    }
    std::vector<Term> disjoint;
    disjoint.reserve(sums.size());
    for (const auto& [first, sum] : sums) disjoint.push_back({first, sum});
    return disjoint;
  }

  // Those parts of `terms` that fall in the given columns, counted from the first of them.
  std::vector<Term> clip(const std::vector<Term>& terms, int first, int width) {
    std::vector<Term> clipped;
    for (const Term& term : terms) {
      const int from = std::max(first, term.first);
      const int to = std::min(first + width, term.end());
      if (from >= to) continue;
      clipped.push_back({from - first, builder_.slice(term.value, from - term.first, to - from)});
    }
    return clipped;
  }

  Expr fill_with_zeros(const std::vector<Term>& terms, int width) {
    std::vector<Expr> pieces;
    int filled = 0;
    const auto fill_to = [&](int end) {
      if (end > filled) pieces.push_back(ir::filled(builder_, 0, end - filled));
    };
    for (const Term& term : terms) {
      fill_to(term.first);
      pieces.push_back(term.value);
      filled = term.end();
    }
    fill_to(width);
    return builder_.cat(pieces);
  }

  void seed(const Node& sink) {
    if (!given_[sink.index]) return;
    const Op op = sink.op == Op::kNext ? Op::kState : Op::kInput;
    add(sink.inputs[0], builder_.source(op, sink.width, signature_.gradient(sink.index)));
  }

  void carry(NodeId id) {
    const Node& state = forward_[id];
    const int last = last_slots_[state.index];
    result_.arguments[state.index] = result_.reached[id];
    if (!result_.reached[id] && !given_[last]) return;
    const Expr g = fill_with_zeros(sum_terms(id), state.width);
    builder_.sink(Op::kNext,
                  {g, builder_.source(Op::kState, state.width, signature_.gradient(last))},
                  signature_.gradient(state.index));
  }

  void emit_gradient(Op sink, const Node& source, Expr g) {
    result_.arguments[source.index] = true;
    builder_.sink(sink, {g}, signature_.gradient(source.index));
  }

  void propagate_product(const Node& product, const std::vector<Term>& terms, Expr g) {
    Weight weight = forward_.weights[product.index];
    if (product.inputs.size() == 2) add(product.inputs[1], terms);
    for (int first = 0; Weight::Block block : weight.blocks) {
      const std::vector<Term> own = clip(terms, first, block.columns);
      first += block.columns;
      if (!wanted_[block.slot] || own.empty()) continue;
      result_.arguments[block.slot] = true;
      block.slot = signature_.gradient(block.slot);
      builder_.sink(Op::kAddOuter,
                    {builder_[product.inputs[0]], fill_with_zeros(own, block.columns)},
                    builder_.intern({.rows = weight.rows, .blocks = {block}}));
    }
    weight.transposed = true;
    add(product.inputs[0], builder_.product(g, weight));
  }

  // A slice leaves the other columns without a gradient, where another view gives them zeros.
  void propagate_view(const Node& view, const std::vector<Term>& terms, Expr g) {
    if (view.map.is_slice()) return add(view.inputs[0], terms, view.map.offset());
    add(view.inputs[0], transpose_view(g, view.map), view.map.lowest());
  }

  void propagate_cat(const Node& cat, const std::vector<Term>& terms, Expr g) {
    for (int first = 0; const NodeId piece : cat.inputs) {
      const int width = forward_[piece].width / cat.index;
      if (cat.index == 1) {
        add(piece, clip(terms, first, width));
      } else {
        add(piece, narrow(g, {cat.width / cat.index, 1}, first, width));
      }
      first += width;
    }
  }

  // Ties share it.
  void propagate_max(const Node& max, Expr y, Expr g) {
    const Expr is_top = Eq(builder_[max.inputs[0]], spread(y, max.along));
    Expr share = g / builder_.sum(is_top, max.along);
    if (keep_zeros_) share = Where(g, share, builder_.literal(0));  // No term equals a NaN.
    add(max.inputs[0], spread(share, max.along) * is_top);
  }

  // The same recurrence from the other end.
  void propagate_cumulate(const Node& node, Expr y, Expr g) {
    const ir::Along along = node.along;
    const Expr factors = delay(flip(builder_[node.inputs[1]], along), along, 0);
    const Expr total = flip(builder_.cumulate(flip(g, along), factors, along), along);
    add(node.inputs[0], total);
    const Expr is_later = delay(ir::filled(builder_, 1, node.width), along, 0);
    add(node.inputs[1], Where(is_later, total * delay(y, along, 0), builder_.literal(0)));
  }

  void propagate_gather(const Node& gather, Expr g) {
    const Node& source = forward_[gather.inputs[0]];
    const Expr index = builder_[gather.inputs[1]];
    if (source.op != Op::kVector || gather.along.outer(source.width) > 1) {
      return add(gather.inputs[0], builder_.scatter(g, index, gather.along, source.width));
    }
    // A table of embeddings is far too wide to have a gradient for each row and step.
    result_.arguments[source.index] = true;
    builder_.sink(Op::kAddAtIndex, {g, index}, signature_.gradient(source.index), gather.along);
  }

  // A custom backward may be singular at a zero gradient, as one that normalises it is.
  Expr keeping_zeros(Expr gradient, Expr incoming) {
    const Expr zero = builder_.literal(0);
    const Expr came = incoming.width() == gradient.width()
                          ? incoming
                          : builder_.sum(Ne(incoming, zero), {incoming.width(), 1});
    return Where(Eq(gradient, gradient), gradient, Where(came, gradient, zero));
  }

  void propagate_custom(const Node& custom, Expr y, Expr g) {
    using ir::CustomBackward;
    const CustomBackward& backward = forward_.backwards[custom.index];
    const auto is_singular = [](const Node& node) { return has(node.op, ir::kSingular); };
    const bool is_guarded = keep_zeros_ && std::ranges::any_of(backward.graph.nodes, is_singular);
    std::vector<NodeId> ids(backward.graph.size());
    for (NodeId id = 0; id < backward.graph.size(); ++id) {
      const Node& node = backward.graph[id];
      if (node.op == Op::kStore) {
        Expr gradient = builder_[ids[node.inputs[0]]];
        if (is_guarded && node.index <= backward.arguments) gradient = keeping_zeros(gradient, g);
        add(custom.inputs[node.index], gradient);
        if (backward.kind == CustomBackward::Kind::kHookAtOutput && node.index == 1)
          output_gradients_[backward.call] = gradient.id;
      } else if (node.op != Op::kInput) {
        ids[id] = builder_.copy(backward.graph, id, [&](NodeId input) { return ids[input]; }).id;
      } else if (node.index >= 0) {
        ids[id] = custom.inputs[node.index];
      } else if (node.index == CustomBackward::kOutputGradient) {
        ids[id] = output_gradients_.at(backward.call);
      } else {
        ids[id] = (node.index == CustomBackward::kGradient ? g : y).id;
      }
    }
  }

  void propagate(NodeId id) {
    const Node& node = forward_[id];
    const std::vector<Term> terms = sum_terms(id);
    const Expr g = fill_with_zeros(terms, node.width);
    switch (node.op) {
      case Op::kInput:
        emit_gradient(Op::kStore, node, g);
        break;
      case Op::kConstant:
        emit_gradient(Op::kAddOverSteps, node, g);
        break;
      case Op::kVector:
        emit_gradient(Op::kAddOverRows, node, g);
        break;
      case Op::kProduct:
        propagate_product(node, terms, g);
        break;
      case Op::kView:
        propagate_view(node, terms, g);
        break;
      case Op::kCat:
        propagate_cat(node, terms, g);
        break;
      case Op::kSum:
        add(node.inputs[0], spread(g, node.along));
        break;
      case Op::kMax:
        propagate_max(node, builder_[id], g);
        break;
      case Op::kCumulate:
        propagate_cumulate(node, builder_[id], g);
        break;
      case Op::kGather:
        propagate_gather(node, g);
        break;
      case Op::kScatter:
        add(node.inputs[0], builder_.gather(g, builder_[node.inputs[1]], node.along));
        break;
      case Op::kCustom:
        propagate_custom(node, builder_[id], g);
        break;
      default:
        const std::array<Expr, 3> derivatives = elementwise_derivatives(builder_[id], g);
        for (size_t i = 0; i < node.inputs.size(); ++i) {
          if (!derivatives[i]) continue;
          const Expr term = builder_.broadcast(derivatives[i], node.width);
          const bool guarded = keep_zeros_ && has(node.op, ir::kSingular);
          add(node.inputs[i], guarded ? Where(g, term, builder_.literal(0)) : term);
        }
    }
  }

  const Graph& forward_;
  const Signature& signature_;
  const SlotSet& wanted_;
  const SlotSet& given_;
  bool keep_zeros_;
  std::vector<bool> active_;
  Builder builder_;
  std::vector<std::vector<Term>> terms_;
  std::vector<int> last_slots_;             // By the slot of a first state.
  std::map<int, NodeId> output_gradients_;  // By CustomBackward::call.
  Derivative result_;
};

}  // namespace

Derivative derive(const Graph& forward, const Signature& signature, const SlotSet& wanted,
                  const SlotSet& given, bool keep_zeros) {
  return Deriver(forward, signature, wanted, given, keep_zeros).run();
}

}  // namespace tenter::passes
