#include "cells/ir/verify.h"

#include <algorithm>
#include <stdexcept>
#include <string>

#include "cells/ir/print.h"

namespace tenter::ir {
namespace {

// For kGather and kScatter: `whole` is [outer, length, inner], and `picked` [outer, picks, inner].
bool indices_fit(Along along, int whole, int picked, int indices) {
  return whole % (along.length * along.inner) == 0 && indices % along.outer(whole) == 0 &&
         picked == indices * along.inner;
}

bool widths_fit(const Graph& graph, const Node& node) {
  const auto in = [&](size_t i) { return graph[node.inputs[i]].width; };
  const size_t count = node.inputs.size();
  const int block = node.along.length * node.along.inner;
  switch (node.op) {
    case Op::kScalar:
    case Op::kLiteral:
      return node.width == 1;
    case Op::kProduct: {
      const Weight& weight = graph.weights[node.index];
      return (count == 1 || (count == 2 && in(1) == node.width)) && in(0) == weight.width_in() &&
             node.width == weight.width_out();
    }
    case Op::kView:
      return node.width == node.map.width() && node.map.lowest() >= 0 && node.map.highest() < in(0);
    case Op::kCat: {
      int total = 0;
      for (size_t i = 0; i < count; total += in(i++)) {
        if (node.index < 1 || in(i) % node.index != 0) return false;
      }
      return total == node.width;
    }
    case Op::kSum:
    case Op::kMax:
      return in(0) % block == 0 && node.width * node.along.length == in(0);
    case Op::kCumulate:
      return node.width % block == 0 && in(0) == node.width && in(1) == node.width;
    case Op::kGather:
      return indices_fit(node.along, in(0), node.width, in(1));
    case Op::kScatter:
      return indices_fit(node.along, node.width, in(0), in(1));
    case Op::kAddAtIndex:
      return indices_fit(node.along, block, in(0), in(1));
    case Op::kCustom:
      return std::cmp_less(node.index, graph.backwards.size()) &&
             std::cmp_greater(count, graph.backwards[node.index].arguments) && in(0) == node.width;
    case Op::kAddOuter:
      return in(0) == graph.weights[node.index].rows &&
             in(1) == graph.weights[node.index].columns();
    default:
      return std::ranges::all_of(node.inputs,
                                 [&](NodeId input) { return graph[input].width == node.width; });
  }
}

// Null if there is none.
const char* fault_of(const Graph& graph, NodeId id) {
  const Node& node = graph[id];
  const int arity = info(node.op).arity;
  if (arity < 0 ? node.inputs.empty() : std::ssize(node.inputs) != arity) {
    return "has the wrong number of inputs";
  }
  for (const NodeId input : node.inputs) {
    if (input < 0 || input >= id || is_sink(graph[input].op)) return "reads no earlier value";
    if (graph[input].level > node.level) return "varies less than its input";
  }
  if (has(node.op, kHasWeight) && std::cmp_greater_equal(node.index, graph.weights.size())) {
    return "has no weight";
  }
  if (node.op == Op::kNext && graph[node.inputs[1]].op != Op::kState) return "has no state";
  return node.width > 0 && widths_fit(graph, node) ? nullptr : "has a width that does not fit";
}

}  // namespace

void verify(const Graph& graph) {
  for (NodeId id = 0; id < graph.size(); ++id) {
    const char* fault = fault_of(graph, id);
    if (fault == nullptr) continue;
    throw std::logic_error("tenter: please report this fault of its compiler. Node %" +
                           std::to_string(id) + " " + fault + ":\n" + print(graph));
  }
}

}  // namespace tenter::ir
