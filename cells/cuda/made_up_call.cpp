#include "cells/cuda/made_up_call.h"

#include <ATen/ATen.h>
#include <ATen/CPUGeneratorImpl.h>

#include <algorithm>
#include <cmath>
#include <map>

namespace tenter::cuda {
namespace {

// The sources that are tested for zero, such as lengths and resets. Other numbers never are zero.
std::vector<bool> find_masks(const ir::Graph& graph) {
  using ir::Op;
  std::vector<bool> is_mask(graph.size());
  for (ir::NodeId id = graph.size() - 1; id >= 0; --id) {
    const ir::Node& node = graph[id];
    const bool passes_on = is_mask[id] && (is_alias(node.op) || node.op == Op::kBroadcast);
    if (passes_on || node.op == Op::kWhere) is_mask[node.inputs[0]] = true;
  }
  return is_mask;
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
  using ir::Op;
  if (node.op == Op::kInput || node.op == Op::kStore) return {shape.steps, shape.batch, node.width};
  if (node.op == Op::kVector || node.op == Op::kAddOverRows) return {node.width};
  return {shape.batch, node.width};
}

}  // namespace

std::vector<at::Tensor> make_up_call(const ir::Graph& graph,
                                     std::span<const at::ScalarType> dtypes,
                                     const MadeUpShape& shape) {
  using ir::Op;
  const at::Generator generator = at::make_generator<at::CPUGeneratorImpl>(/*seed=*/1);
  const auto draw = [&](at::IntArrayRef sizes, double low, double high) {
    return at::empty(sizes, at::kFloat).uniform_(low, high, generator);
  };
  std::vector<at::Tensor> slots(dtypes.size());
  const std::vector<bool> is_mask = find_masks(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    const ir::Node& node = graph[id];
    const std::vector<int64_t> sizes = shape_of_slot(node, shape);
    if (node.op <= Op::kState) {
      slots[node.index] =
          is_mask[id] ? draw(sizes, 0, 1).lt(0.6) : draw(sizes, shape.low, shape.high);
    } else if (is_sink(node.op) && node.op != Op::kAddOuter) {
      slots[node.index] = at::full(sizes, node.op <= Op::kStore ? NAN : 0, at::kFloat);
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
