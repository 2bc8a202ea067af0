#include "cells/cuda/reference.h"

#include <ATen/ATen.h>

#include <cmath>

#include "cells/cuda/runner.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

Bounded all_rows_of(std::span<const Bounded> steps) {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> errors;
  for (const Bounded& step : steps) {
    values.push_back(step.value);
    errors.push_back(step.error);
  }
  return {at::cat(values), at::cat(errors)};
}

void add_into(const Bounded& total, const Bounded& term) {
  total.value.add_(term.value);
  total.error.add_(term.error);
}

// A uniform value has one row and is computed once. Any other is dropped after its last use.
class Reference {
 public:
  Reference(const ir::Graph& graph, std::span<const at::Tensor> slots,
            std::span<const double> scalars, int64_t batch, Format product)
      : graph_(graph),
        slots_(slots),
        scalars_(scalars),
        batch_(batch),
        product_(product),
        real_(real_format(product)),
        values_(graph.size()),
        last_use_(graph.size()),
        weights_(graph.weights.size()) {
    for (NodeId id = 0; id < graph.size(); ++id) {
      for (const NodeId input : graph[id].inputs) last_use_[input] = id;
    }
  }

  void run_step(int64_t step) {
    for (NodeId id = 0; id < graph_.size(); ++id) {
      const Node& node = graph_[id];
      if (is_sink(node.op)) {
        deliver(id, step);
      } else if (!values_[id].value.defined()) {
        values_[id] = evaluate(node, step);
      }
      for (const NodeId input : node.inputs) {
        if (last_use_[input] == id && !is_uniform(graph_[input])) values_[input] = {};
      }
    }
    for (auto& [state, next] : next_states_) values_[state] = std::move(next);
  }

  std::map<int, Bounded> results() && {
    for (const auto& [id, operands] : outer_operands_) {
      const ir::Weight& weight = graph_.weights[graph_[id].index];
      const ir::Weight::Block& block = weight.blocks[0];
      const auto band = [&](const at::Tensor& x) {
        return x.narrow(0, block.first_row, weight.rows);
      };
      add_into(transform(result(block.slot), band),
               outer_sum(all_rows_of(operands[0]), all_rows_of(operands[1]), product_));
    }
    for (auto& [slot, total] : results_) {
      if (total.value.dim() < 3) total = rounded(total, format_of_slot(slot));
    }
    return std::move(results_);
  }

 private:
  static bool is_uniform(const Node& node) { return node.level == ir::Level::kUniform; }

  Format format_of_slot(int slot) const { return format_of(slots_[slot].scalar_type()); }

  Bounded& result(int slot) {
    Bounded& total = results_[slot];
    if (!total.value.defined()) {
      total = {at::zeros(slots_[slot].sizes(), at::kDouble),
               at::zeros(slots_[slot].sizes(), at::kDouble)};
    }
    return total;
  }

  // A table keeps its dtype until some of it has been picked.
  std::vector<Bounded> inputs_of(const Node& node) const {
    const int64_t rows = is_uniform(node) && !is_sink(node.op) ? 1 : batch_;
    std::vector<Bounded> inputs;
    for (const NodeId id : node.inputs) {
      Bounded input = values_[id];
      const bool picks = inputs.empty() && (node.op == Op::kGather || node.op == Op::kView);
      if (!picks) input.value = input.value.to(at::kDouble);
      inputs.push_back(transform(input, [&](const at::Tensor& x) { return x.expand({rows, -1}); }));
    }
    return inputs;
  }

  void deliver(NodeId id, int64_t step) {
    const Node& sink = graph_[id];
    const std::vector<Bounded> in = inputs_of(sink);
    switch (sink.op) {
      case Op::kNext:
        results_[sink.index] = in[0];
        // Between chunks it passes through its last slot.
        next_states_[sink.inputs[1]] = rounded(in[0], coarser(sink.index));
        break;
      case Op::kStore:  // Rounded here, which spares a copy of all steps.
        add_into(transform(result(sink.index), [&](const at::Tensor& x) { return x[step]; }),
                 rounded(in[0], format_of_slot(sink.index)));
        break;
      case Op::kAddOverSteps:
        add_into(result(sink.index), rounded(in[0], coarser(sink.index, product_)));
        break;
      case Op::kAddOverRows:
        add_into(result(sink.index), transform(rounded(in[0], coarser(sink.index, product_)),
                                               [](const at::Tensor& x) { return x.sum(0); }));
        break;
      case Op::kAddAtIndex:
        add_at_indices(sink, in[0], in[1]);
        break;
      default:
        for (const size_t side : {0, 1}) outer_operands_[id][side].push_back(in[side]);
    }
  }

  // Of a slot's format and `other`.
  Format coarser(int slot, Format other) const {
    return bytes_of(format_of_slot(slot)) < bytes_of(other) ? format_of_slot(slot) : other;
  }
  Format coarser(int slot) const { return coarser(slot, tensor_format(product_)); }

  void add_at_indices(const Node& sink, const Bounded& values, const Bounded& index) {
    const auto by_place = [&](const at::Tensor& x) { return x.reshape({-1, sink.along.inner}); };
    const Bounded table = transform(result(sink.index), by_place);
    const Bounded terms = transform(rounded(values, coarser(sink.index, real_)), by_place);
    const int64_t length = table.value.size(0);
    const at::Tensor places = places_along(index.value.flatten(), length);
    table.value.index_add_(0, places, terms.value);
    table.error.index_add_(0, places, terms.error);
    if (is_unclear_index(index, length).any().item<bool>()) table.error.fill_(NAN);
  }

  const at::Tensor& weight(int index) {
    at::Tensor& matrix = weights_[index];
    if (!matrix.defined()) {
      const ir::Weight& form = graph_.weights[index];
      std::vector<at::Tensor> blocks;
      blocks.reserve(form.blocks.size());
      for (const ir::Weight::Block& block : form.blocks) {
        blocks.push_back(slots_[block.slot].narrow(0, block.first_row, form.rows).to(at::kDouble));
      }
      matrix = form.transposed ? at::cat(blocks, 1).t() : at::cat(blocks, 1);
    }
    return matrix;
  }

  Bounded as_real(const at::Tensor& row) const {
    return exact(row.to(dtype_of(real_)).to(at::kDouble).view({1, -1}));
  }

  Bounded evaluate(const Node& node, int64_t step) {
    std::vector<Bounded> in = inputs_of(node);
    switch (node.op) {
      case Op::kInput:
        return exact(slots_[node.index][step].to(at::kDouble));
      case Op::kState:
      case Op::kConstant:
        return exact(slots_[node.index].to(at::kDouble));
      case Op::kVector:
        return exact(slots_[node.index].unsqueeze(0));
      case Op::kScalar:
        return as_real(at::scalar_tensor(scalars_[node.index], at::kDouble));
      case Op::kLiteral:
        return as_real(at::scalar_tensor(node.literal, at::kDouble));
      case Op::kIota:
        return as_real(at::arange(node.width, at::kDouble));
      case Op::kProduct:
        in[0] = times_weight(in[0], weight(node.index), product_);
        return in.size() == 1 ? in[0] : elementwise(Op::kAdd, in, real_);
      default:
        const Bounded value = evaluate_bounded(node, in, real_);
        if (has(node.op, ir::kCompares)) clear_false_ties(node, in, value.error);
        return value;
    }
  }

  // A number and its own copy have the same error, so comparing them is no tie. That is how a step
  // tests for NaN, and how it finds the place of a maximum.
  void clear_false_ties(const Node& comparison, std::span<const Bounded> in,
                        const at::Tensor& error) const {
    if (comparison.inputs[0] == comparison.inputs[1]) error.masked_fill_(in[0].error.isfinite(), 0);
    for (const size_t side : {0, 1}) {
      const Node& view = graph_[comparison.inputs[1 - side]];
      if (view.op != Op::kView) continue;
      const Node& max = graph_[view.inputs[0]];
      if (max.op != Op::kMax || max.inputs[0] != comparison.inputs[side]) continue;
      const auto [length, inner] = max.along;
      if (view.map == ir::IndexMap(0, {{max.width / inner, inner}, {length, 0}, {inner, 1}})) {
        error.masked_fill_(has_clear_maximum(in[side], max.along), 0);
      }
    }
  }

  const ir::Graph& graph_;
  std::span<const at::Tensor> slots_;
  std::span<const double> scalars_;
  int64_t batch_;
  Format product_;
  Format real_;
  std::vector<Bounded> values_;  // By node, at the current step.
  std::vector<NodeId> last_use_;
  std::vector<at::Tensor> weights_;
  std::map<NodeId, Bounded> next_states_;                                 // By state.
  std::map<NodeId, std::array<std::vector<Bounded>, 2>> outer_operands_;  // By sink, then by step.
  std::map<int, Bounded> results_;
};

}  // namespace

std::map<int, Bounded> compute_reference(const ir::Graph& graph, std::span<const at::Tensor> slots,
                                         std::span<const double> scalars, int64_t steps,
                                         int64_t batch, Format product) {
  Reference reference(graph, slots, scalars, batch, product);
  for (int64_t step = 0; step < steps; ++step) reference.run_step(step);
  return std::move(reference).results();
}

}  // namespace tenter::cuda
