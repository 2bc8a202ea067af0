#include "cells/cuda/made_up_call.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <map>

#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::Op;

// ATen adds to a table, so a few of its rows show whether the kernels give the right terms.
constexpr int kMaxAddedRows = 256;
// A longer vector repeats this many numbers. It is a prime, so that a table's rows still differ.
constexpr int64_t kMaxDrawn = 1'000'003;

// The sources that are tested for zero, such as lengths and resets. Other numbers never are zero.
std::vector<bool> find_masks(const ir::Graph& graph) {
  std::vector<bool> is_mask(graph.size());
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    const bool passes_on = is_mask[id] && node.op == Op::kView;
    if (passes_on || node.op == Op::kWhere) is_mask[node.inputs[0]] = true;
  }
  return is_mask;
}

int length_of_made_up_axis(const ir::Node& node) {
  return node.op == Op::kAddAtIndex ? std::min(node.along.length, kMaxAddedRows)
                                    : node.along.length;
}

// The inputs that a node picks from, shifts or wraps, and which are indices if its value is one.
std::span<const ir::NodeId> moved_inputs(const ir::Node& node) {
  constexpr std::array kMoves{Op::kView,    Op::kCat,     Op::kAdd,  Op::kSub,
                              Op::kMaximum, Op::kMinimum, Op::kFmod, Op::kTrunc};
  const std::span<const ir::NodeId> all = node.inputs;
  if (node.op == Op::kWhere) return all.subspan(1);
  if (node.op == Op::kGather) return all.first(1);
  return std::ranges::find(kMoves, node.op) == kMoves.end() ? all.first(0) : all;
}

// By node: the length of the axis that it indexes, or 0. Small numbers would all name place 0.
std::vector<int> find_index_ranges(const ir::Graph& graph) {
  std::vector<int> ranges(graph.size());
  const auto widen = [&](ir::NodeId id, int range) { ranges[id] = std::max(ranges[id], range); };
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    if (has(node.op, ir::kTakesIndex)) widen(node.inputs[1], length_of_made_up_axis(node));
    for (const ir::NodeId input : moved_inputs(node)) widen(input, ranges[id]);
    if (node.op != Op::kEq) continue;
    for (const size_t side : {0, 1}) {  // As in one_hot.
      const ir::Node& other = graph[node.inputs[1 - side]];
      const ir::Node& base = other.op == Op::kView ? graph[other.inputs[0]] : other;
      if (base.op == Op::kIota) widen(node.inputs[side], base.width);
    }
  }
  return ranges;
}

// A slot may hold several bands of rows.
std::map<int, std::array<int64_t, 2>> weight_shapes(const ir::Graph& graph, ir::Op user) {
  std::map<int, std::array<int64_t, 2>> shapes;
  for (const ir::Node& node : graph.nodes) {
    if (node.op != user) continue;
    const ir::Weight& weight = graph.weights[node.index];
    for (const auto& [slot, first_row, columns] : weight.blocks) {
      shapes[slot] = {std::max<int64_t>(shapes[slot][0], first_row + weight.rows), columns};
    }
  }
  return shapes;
}

std::vector<int64_t> shape_of_slot(const ir::Node& node, const MadeUpShape& shape) {
  if (node.op == Op::kInput || node.op == Op::kStore) return {shape.steps, shape.batch, node.width};
  if (node.op == Op::kVector || node.op == Op::kAddOverRows) return {node.width};
  if (node.op == Op::kAddAtIndex) return {int64_t{length_of_made_up_axis(node)} * node.along.inner};
  return {shape.batch, node.width};
}

// A table may be added to in rows of several widths, or also as a whole. Then none of it is cut.
std::map<int, std::vector<int64_t>> sink_shapes(const ir::Graph& graph, const MadeUpShape& shape) {
  std::map<int, std::vector<int64_t>> shapes;
  for (const ir::Node& node : graph.nodes) {
    if (!is_sink(node.op) || has(node.op, ir::kHasWeight)) continue;
    const std::vector<int64_t> own = shape_of_slot(node, shape);
    std::vector<int64_t>& sizes = shapes.try_emplace(node.index, own).first->second;
    if (sizes == own) continue;
    const bool has_index = has(node.op, ir::kTakesIndex);
    sizes = {has_index ? int64_t{node.along.length} * node.along.inner : node.width};
  }
  return shapes;
}

}  // namespace

std::vector<at::Tensor> make_up_call(const ir::Graph& graph, std::span<const at::ScalarType> dtypes,
                                     const MadeUpShape& shape) {
  const at::Generator generator = at::make_generator<at::CPUGeneratorImpl>(/*seed=*/1);
  const auto draw = [&](at::IntArrayRef sizes, double low, double high) {
    return at::empty(sizes, at::kFloat).uniform_(low, high, generator);
  };
  const std::vector<bool> is_mask = find_masks(graph);
  const std::vector<int> index_ranges = find_index_ranges(graph);
  const auto draw_source = [&](ir::NodeId id, at::IntArrayRef sizes) {
    if (index_ranges[id] > 0) return draw(sizes, -1, index_ranges[id] + 1.0).floor();
    return is_mask[id] ? draw(sizes, 0, 1).lt(0.6) : draw(sizes, shape.low, shape.high);
  };

  std::vector<at::Tensor> slots(dtypes.size());
  for (const auto& [slot, sizes] : sink_shapes(graph, shape)) {
    slots[slot] = at::zeros(sizes, dtypes[slot]);
  }
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    if (node.op == Op::kVector && node.width > kMaxDrawn) {
      const at::Tensor part = draw_source(id, {kMaxDrawn}).to(dtypes[node.index]);
      slots[node.index] =
          part.repeat(ir::divide_up(node.width, kMaxDrawn)).narrow(0, 0, node.width);
    } else if (has(node.op, ir::kReadsSlot)) {
      slots[node.index] = draw_source(id, shape_of_slot(node, shape));
    } else if (node.op == Op::kNext || node.op == Op::kStore) {
      slots[node.index].fill_(NAN);
    }
  }
  // Transposed, as a Linear's weight is.
  for (const auto& [slot, sizes] : weight_shapes(graph, Op::kProduct)) {
    const auto depth = static_cast<double>(sizes[0]);
    const double bound = shape.low * shape.high < 0 ? std::sqrt(3 / depth) : 2 / depth;
    slots[slot] = draw({sizes[1], sizes[0]}, shape.low * shape.high < 0 ? -bound : 0, bound).t();
  }
  for (const auto& [slot, sizes] : weight_shapes(graph, Op::kAddOuter)) {
    slots[slot] = at::zeros({sizes[1], sizes[0]}, at::kFloat).t();
  }
  for (size_t slot = 0; slot < slots.size(); ++slot) {
    if (slots[slot].defined()) slots[slot] = slots[slot].to(dtypes[slot]);
  }
  return slots;
}

}  // namespace tenter::cuda
