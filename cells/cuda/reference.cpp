#include "cells/cuda/reference.h"

#include <ATen/ATen.h>

#include <array>
#include <cmath>

#include "cells/cuda/target.h"
#include "cells/ir/evaluate.h"

namespace tenter::cuda {
namespace {

using ir::Node;
using ir::Op;

struct Precision {
  double relative, smallest, largest;
};

// By Format. The narrow ones allow four roundings, which is over six standard deviations of a
// product's error. The wide ones allow far more, for long sums and the math library, and are still
// far below any real fault.
constexpr std::array<Precision, 5> kPrecisions{{{0x1p-16, 0x1p-126, 0x1p126},
                                                {0x1p-40, 0x1p-1000, 0x1p1000},
                                                {0x1p-9, 0x1p-22, 0x1p15},
                                                {0x1p-6, 0x1p-126, 0x1p126},
                                                {0x1p-8, 0x1p-126, 0x1p126}}};

Bounded exact(const at::Tensor& value) { return {value, at::zeros_like(value)}; }

Bounded transform(const Bounded& x, const auto& view) { return {view(x.value), view(x.error)}; }

Bounded joined(std::span<const Bounded> pieces, int64_t axis) {
  std::vector<at::Tensor> values;
  std::vector<at::Tensor> errors;
  for (const Bounded& piece : pieces) {
    values.push_back(piece.value);
    errors.push_back(piece.error);
  }
  return {at::cat(values, axis), at::cat(errors, axis)};
}

// Truth values and infinities stay exact.
Bounded rounded(const Bounded& x, Format format) {
  const auto [relative, smallest, largest] = kPrecisions[static_cast<size_t>(format)];
  const at::Tensor size = x.value.abs();
  const at::Tensor rounds = size.ne(0) & size.ne(1) & size.ne(INFINITY);
  const at::Tensor error = x.error + at::where(rounds, (size * relative) + smallest, 0);
  return {x.value, error.masked_fill(rounds & (size + error).gt(largest), NAN)};
}

// The errors of a product's terms add as independent ones do, unless all pull one way.
at::Tensor through_product(const at::Tensor& error, const at::Tensor& other) {
  return at::maximum(error.square().mm(other.square()).sqrt(), error.mm(other).abs());
}

Bounded times_weight(const Bounded& rows, const at::Tensor& weight, Format format) {
  const Bounded operand = rounded(rows, format);
  const at::Tensor own = rows.value.square().mm(weight.square()).sqrt() *
                         kPrecisions[static_cast<size_t>(format)].relative;
  return rounded({rows.value.mm(weight), at::maximum(own, through_product(operand.error, weight))},
                 format);
}

Bounded outer_sum(const Bounded& left, const Bounded& right, Format format) {
  const Bounded a = transform(rounded(left, format), [](const at::Tensor& x) { return x.t(); });
  const Bounded b = rounded(right, format);
  const at::Tensor variance = a.error.square().mm((b.value.abs() + b.error).square()) +
                              a.value.square().mm(b.error.square());
  return {a.value.mm(b.value), variance.sqrt()};
}

Bounded sum_over(const Bounded& terms, int64_t axis, Format format) {
  return transform(rounded(terms, format), [&](const at::Tensor& x) { return x.sum(axis); });
}

// Where `a` and `b` could be in either order.
at::Tensor is_tie(const Bounded& a, const Bounded& b) {
  const at::Tensor error = a.error + b.error;
  return error.ne(0) & ~(a.value - b.value).abs().gt(error);
}

at::Tensor may_be_zero(const Bounded& x) { return is_tie(x, exact(at::zeros_like(x.value))); }

// The largest change when each input moves to either end of its bound.
at::Tensor spread(Op op, std::span<const Bounded> inputs, const at::Tensor& value) {
  at::Tensor largest = at::zeros_like(value);
  // An exponent that moved off a whole number would leave a negative base no power.
  const size_t moving = op == Op::kPowNumber ? 1 : inputs.size();
  for (unsigned corner = 0; corner < 1U << moving; ++corner) {
    std::array<at::Tensor, 3> moved;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int sign = (corner >> i & 1U) == 0 ? 1 : -1;
      moved[i] = i < moving ? inputs[i].value.add(inputs[i].error, sign) : inputs[i].value;
    }
    const at::Tensor there = apply_elementwise(op, moved[0], moved[1], moved[2]);
    largest = at::maximum(largest, (there - value).abs().masked_fill(there == value, 0));
  }
  return largest;
}

Bounded elementwise(Op op, std::span<const Bounded> in, Format format) {
  const auto operand = [&](size_t i) { return i < in.size() ? in[i].value : at::Tensor(); };
  const at::Tensor value = apply_elementwise(op, operand(0), operand(1), operand(2));
  if (is_comparison(op)) {
    return {value, at::zeros_like(value).masked_fill(is_tie(in[0], in[1]), NAN)};
  }
  if (op == Op::kWhere) {
    const at::Tensor error = at::where(in[0].value.ne(0), in[1].error, in[2].error);
    return {value, error.masked_fill(may_be_zero(in[0]), NAN)};
  }
  at::Tensor error = spread(op, in, value);
  if (op == Op::kDiv) error = error.masked_fill(may_be_zero(in[1]), NAN);
  if (op == Op::kPowNumber) error = error.masked_fill(may_be_zero(in[0]) & in[1].value.lt(0), NAN);
  return rounded({value, error}, format);
}

class BoundedReplay {
 public:
  BoundedReplay(const ir::Graph& graph, std::span<const at::Tensor> slots,
                std::span<const double> scalars, int64_t batch, Format product)
      : graph_(graph),
        slots_(slots),
        scalars_(scalars),
        batch_(batch),
        product_(product),
        real_(real_format(product)),
        values_(graph.size()),
        weights_(graph.weights.size()) {}

  void run_step(int64_t step) {
    for (ir::NodeId id = 0; id < graph_.size(); ++id) {
      if (!is_sink(graph_[id].op)) values_[id].push_back(evaluate(id, step));
      if (graph_[id].op == Op::kNext) next_of_[graph_[id].inputs[1]] = graph_[id].inputs[0];
    }
  }

  std::map<int, Bounded> results() const {
    std::map<int, Bounded> all;
    for (const Node& node : graph_.nodes) {
      if (is_sink(node.op) && node.op != Op::kAddOuter) all[node.index] = gathered(node);
      if (node.op != Op::kAddOuter) continue;
      const ir::Weight& weight = graph_.weights[node.index];
      const auto [slot, first_row, columns] = weight.blocks[0];
      Bounded& total = all[slot];
      if (!total.value.defined()) total = exact(at::zeros(slots_[slot].sizes(), at::kDouble));
      const Bounded sum = outer_sum(joined(values_[node.inputs[0]], 0),
                                    joined(values_[node.inputs[1]], 0), product_);
      total.value.narrow(0, first_row, weight.rows).add_(sum.value);
      total.error.narrow(0, first_row, weight.rows).add_(sum.error);
    }
    for (auto& [slot, result] : all)
      result = rounded(result, format_of(slots_[slot].scalar_type()));
    return all;
  }

 private:
  Bounded gathered(const Node& sink) const {
    const std::vector<Bounded>& history = values_[sink.inputs[0]];
    if (sink.op == Op::kNext) return history.back();
    const Bounded rows = joined(history, 0);
    if (sink.op == Op::kAddOverRows) return sum_over(rows, 0, product_);
    const Bounded steps =
        transform(rows, [&](const at::Tensor& x) { return x.view({-1, batch_, sink.width}); });
    return sink.op == Op::kStore ? steps : sum_over(steps, 0, product_);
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

  Bounded number(double value) const {
    return exact(at::scalar_tensor(value, dtype_of(real_)).to(at::kDouble));
  }

  // Of shape [batch, width].
  Bounded evaluate(ir::NodeId id, int64_t step) {
    const std::array<int64_t, 2> shape{batch_, graph_[id].width};
    return transform(unexpanded(id, step), [&](const at::Tensor& x) { return x.expand(shape); });
  }

  Bounded unexpanded(ir::NodeId id, int64_t step) {
    const Node& node = graph_[id];
    std::vector<Bounded> in;
    for (const ir::NodeId input : node.inputs) in.push_back(values_[input].back());
    switch (node.op) {
      case Op::kInput:
        return exact(slots_[node.index][step].to(at::kDouble));
      case Op::kState:
        // Between chunks it passes through its last slot, which is no narrower than a weight.
        if (step > 0) return rounded(values_[next_of_.at(id)][step - 1], tensor_format(product_));
        [[fallthrough]];
      case Op::kConstant:
      case Op::kVector:
        return exact(slots_[node.index].to(at::kDouble));
      case Op::kScalar:
        return number(scalars_[node.index]);
      case Op::kLiteral:
        return number(node.literal);
      case Op::kProduct:
        in[0] = times_weight(in[0], weight(node.index), product_);
        return in.size() == 1 ? in[0] : elementwise(Op::kAdd, in, real_);
      case Op::kSlice:
        return transform(in[0],
                         [&](const at::Tensor& x) { return x.narrow(1, node.index, node.width); });
      case Op::kDetach:
      case Op::kBroadcast:
        return in[0];
      case Op::kCat:
        return joined(in, 1);
      case Op::kRowSum:
        return transform(sum_over(in[0], 1, real_),
                         [](const at::Tensor& x) { return x.unsqueeze(1); });
      default:
        return elementwise(node.op, in, real_);
    }
  }

  const ir::Graph& graph_;
  std::span<const at::Tensor> slots_;
  std::span<const double> scalars_;
  int64_t batch_;
  Format product_;
  Format real_;
  std::vector<std::vector<Bounded>> values_;  // By node, then by step.
  std::vector<at::Tensor> weights_;
  std::map<ir::NodeId, ir::NodeId> next_of_;  // By state.
};

}  // namespace

std::map<int, Bounded> replay_with_bounds(const ir::Graph& graph,
                                          std::span<const at::Tensor> slots,
                                          std::span<const double> scalars, int64_t steps,
                                          int64_t batch, Format product) {
  BoundedReplay replay(graph, slots, scalars, batch, product);
  for (int64_t step = 0; step < steps; ++step) replay.run_step(step);
  return replay.results();
}

}  // namespace tenter::cuda
