#include "cells/ir/print.h"

#include <absl/strings/str_cat.h>

#include <array>

namespace tenter::ir {
namespace {

using absl::StrAppend;
using absl::StrCat;

std::string describe(const Weight& weight) {
  std::string text = weight.transposed ? " transposed" : "";
  for (const Weight::Block& block : weight.blocks) {
    StrAppend(&text, " slot ", block.slot, "[", block.first_row, ":", block.first_row + weight.rows,
              "]");
  }
  return text;
}

std::string details(const Graph& graph, const Node& node) {
  std::string text;
  if (node.along != Along()) StrAppend(&text, " along ", node.along.length, ":", node.along.inner);
  if (has(node.op, kHasWeight)) {
    return std::cmp_less(node.index, graph.weights.size()) ? describe(graph.weights[node.index])
                                                           : "";
  }
  if (has(node.op, kReadsSlot | kSink)) StrAppend(&text, " slot ", node.index);
  if (node.op == Op::kScalar || node.op == Op::kCustom) StrAppend(&text, " number ", node.index);
  if (node.op == Op::kLiteral) StrAppend(&text, " ", node.literal);
  if (node.op == Op::kView) StrAppend(&text, " at ", print(node.map));
  if (node.op == Op::kCat && node.index != 1) StrAppend(&text, " in ", node.index, " blocks");
  return text;
}

std::string lines_of(const Graph& graph, const char* indent) {
  std::string text;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    StrAppend(&text, indent, is_sink(node.op) ? "" : StrCat("%", id, " [", node.width, "] = "),
              info(node.op).name);
    for (const NodeId input : node.inputs) StrAppend(&text, " %", input);
    StrAppend(&text, details(graph, node), "\n");
  }
  return text;
}

}  // namespace

std::string print(const Graph& graph) {
  std::string text = lines_of(graph, "");
  for (int number = 0; const CustomBackward& backward : graph.backwards) {
    StrAppend(&text, "backward number ", number++, ":\n", lines_of(backward.graph, "  "));
  }
  return text;
}

std::string print(const Signature& signature) {
  constexpr std::array kRoles{"input",  "first state", "constant",   "vector",
                              "weight", "output",      "last state", "faults"};
  std::string text;
  for (int slot = 0; slot < signature.size(); ++slot) {
    StrAppend(&text, "slot ", slot, " [", signature[slot].width,
              "]: ", kRoles[static_cast<size_t>(signature[slot].role)], "\n");
  }
  return text;
}

std::string print(const IndexMap& map) {
  std::string text = StrCat(map.offset(), map.axes().empty() ? "" : " +");
  for (const Axis& axis : map.axes()) StrAppend(&text, " ", axis.size, ":", axis.stride);
  return text;
}

}  // namespace tenter::ir
