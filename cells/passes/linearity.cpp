#include "cells/passes/linearity.h"

#include <algorithm>

namespace tenter::passes {
namespace {

enum class Degree : uint8_t { kZero, kFixed, kLinear, kOther };

Degree degree_of(const Node& node, const std::vector<Degree>& degrees,
                 std::span<const double> scalars) {
  const auto is_fixed = [&](size_t i) { return degrees[node.inputs[i]] <= Degree::kFixed; };
  const auto of_terms = [&](size_t first, size_t end) {
    const auto terms = std::span(node.inputs).subspan(first, end - first);
    const auto fits = [&](NodeId id) {
      return degrees[id] == Degree::kZero || degrees[id] == Degree::kLinear;
    };
    return std::ranges::all_of(terms, fits) ? Degree::kLinear : Degree::kOther;
  };
  if (node.op == Op::kState) return Degree::kLinear;
  if (node.op == Op::kLiteral && node.literal == 0) return Degree::kZero;
  if (node.op == Op::kScalar && scalars[node.index] == 0) return Degree::kZero;
  if (node.op == Op::kView || node.op == Op::kDetach || node.op == Op::kStore) {
    return degrees[node.inputs[0]];
  }
  if (node.level != Level::kRecurrent) return Degree::kFixed;
  switch (node.op) {
    case Op::kAdd:
    case Op::kSub:
    case Op::kNeg:
    case Op::kCat:
    case Op::kSum:
    case Op::kProduct:
    case Op::kToFloat:
      return of_terms(0, node.inputs.size());
    case Op::kMul:
      if (is_fixed(0)) return of_terms(1, 2);
      [[fallthrough]];
    case Op::kDiv:
    case Op::kGather:
    case Op::kScatter:
    case Op::kCumulate:
      return is_fixed(1) ? of_terms(0, 1) : Degree::kOther;
    case Op::kWhere:
      return is_fixed(0) ? of_terms(1, 3) : Degree::kOther;
    default:
      return Degree::kOther;
  }
}

}  // namespace

bool is_linear_in_states(const Graph& graph, std::span<const double> scalars) {
  std::vector<Degree> degrees;
  for (const Node& node : graph.nodes) {
    const Degree degree = degrees.emplace_back(degree_of(node, degrees, scalars));
    if (is_sink(node.op) && degree != Degree::kZero && degree != Degree::kLinear) return false;
  }
  return true;
}

bool is_linear(const ir::CustomBackward& backward, std::span<const double> scalars) {
  const auto gradient_as_state = [&](Rewriter& to, NodeId id) {
    const Node& node = backward.graph[id];
    const bool is_gradient = node.op == Op::kInput && node.index == ir::CustomBackward::kGradient;
    return is_gradient ? to.builder().source(Op::kState, node.width, 0) : Expr{};
  };
  return is_linear_in_states(Rewriter::run(backward.graph, gradient_as_state), scalars);
}

}  // namespace tenter::passes
