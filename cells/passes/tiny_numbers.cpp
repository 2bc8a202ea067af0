#include "cells/passes/tiny_numbers.h"

#include <algorithm>
#include <cmath>

namespace tenter::passes {
namespace {

// Scalars that together scale by less than this leave a denormal far below any ordinary number.
constexpr double kMostScaling = 0x1p64;

// What is known of a value.
struct Facts {
  bool off_zero = false;  // A number that is not zero, or a sum with one: it swallows what is tiny.
  bool in_unit_range = false;  // From 0 to 1, so a factor that amplifies nothing.
  bool carries_state = false;  // In proportion, where it is tiny.
  bool amplifies_state = false;
  bool has_product = false;
};

Facts of_number(double value) {
  return {.off_zero = value != 0, .in_unit_range = value >= 0 && value <= 1};
}

Facts of_sum(const Facts& a, const Facts& b) {
  return {.off_zero = a.off_zero || b.off_zero,
          .carries_state = a.carries_state || b.carries_state,
          .amplifies_state =
              a.amplifies_state || b.amplifies_state || (a.carries_state && b.carries_state),
          .has_product = a.has_product || b.has_product};
}

Facts of_product(const Facts& a, const Facts& b) {
  const auto amplifies = [](const Facts& x, const Facts& factor) {
    return x.amplifies_state || (x.carries_state && !factor.in_unit_range);
  };
  return {.in_unit_range = a.in_unit_range && b.in_unit_range,
          .carries_state = a.carries_state || b.carries_state,
          .amplifies_state = amplifies(a, b) || amplifies(b, a),
          .has_product = a.has_product || b.has_product};
}

// For an operation that gives one of its inputs, or something no larger.
Facts of_choice(std::span<const NodeId> inputs, const std::vector<Facts>& facts) {
  Facts any;
  for (const NodeId input : inputs) {
    any.carries_state |= facts[input].carries_state;
    any.amplifies_state |= facts[input].amplifies_state;
    any.has_product |= facts[input].has_product;
  }
  return any;
}

Facts facts_of(const Node& node, const std::vector<Facts>& facts, std::span<const double> scalars) {
  const auto in = [&](size_t i) -> const Facts& { return facts[node.inputs[i]]; };
  switch (node.op) {
    case Op::kState:
      return {.carries_state = true};
    case Op::kScalar:
      return of_number(scalars[node.index]);
    case Op::kLiteral:
      return of_number(node.literal);
    case Op::kView:
    case Op::kDetach:
    case Op::kCustom:
      return in(0);
    case Op::kSigmoid:
      return {.in_unit_range = true};
    case Op::kTanh:
      // The tanh of a product is a gated layer's candidate, which is taken not to amplify.
      return in(0).has_product ? Facts{} : of_choice(node.inputs, facts);
    case Op::kProduct:
      return {.carries_state = in(0).carries_state,
              .amplifies_state = in(0).carries_state,
              .has_product = in(0).carries_state};
    case Op::kAdd:
      return of_sum(in(0), in(1));
    case Op::kSub: {
      Facts difference = of_sum(in(0), in(1));
      difference.in_unit_range = in(0).in_unit_range && in(1).in_unit_range;  // In magnitude.
      return difference;
    }
    case Op::kMul:
      return of_product(in(0), in(1));
    case Op::kLerp:
      return of_product(of_choice(std::span(node.inputs).first(2), facts), in(2));
    case Op::kCat:
    case Op::kWhere:
      return of_choice(node.inputs, facts);
    default:
      return of_product(of_choice(node.inputs, facts), {});
  }
}

constexpr int kDiscerning = ir::kCompares | ir::kSingular | ir::kJumps;

bool is_sensitive(const Node& node, const std::vector<Facts>& facts, bool trains) {
  const auto off_zero = [&](NodeId input) { return facts[input].off_zero; };
  if (node.op == Op::kNext) return facts[node.inputs[0]].amplifies_state;
  if (has(node.op, ir::kJumps)) return !std::ranges::all_of(node.inputs, off_zero);
  if (has(node.op, ir::kSingular)) return !off_zero(node.inputs[node.op == Op::kDiv ? 1 : 0]);
  return has(node.op, ir::kCompares | (trains ? ir::kKink : 0)) &&
         std::ranges::none_of(node.inputs, off_zero);
}

}  // namespace

bool can_tell_tiny_from_zero(const Graph& graph, std::span<const double> scalars, bool trains) {
  double scaling = 1;
  for (const double scalar : scalars) {
    if (scalar != 0) scaling *= std::max(std::abs(scalar), 1 / std::abs(scalar));
  }
  if (!(scaling < kMostScaling)) return true;
  for (const ir::CustomBackward& backward : graph.backwards) {
    const auto discerns = [](const Node& node) { return has(node.op, kDiscerning | ir::kKink); };
    if (trains && std::ranges::any_of(backward.graph.nodes, discerns)) return true;
  }
  std::vector<Facts> facts;
  facts.reserve(graph.size());
  for (const Node& node : graph.nodes) {
    if (is_sensitive(node, facts, trains)) return true;
    facts.push_back(facts_of(node, facts, scalars));
  }
  return false;
}

}  // namespace tenter::passes
