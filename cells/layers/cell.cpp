#include <ATen/ops/zeros.h>
#include <tenter/cell.h>

#include <algorithm>

#include "cells/layers/checks.h"
#include "cells/record/running_rows.h"

namespace tenter {

namespace {

StateShapes as_shapes(const std::vector<int64_t>& widths) {
  StateShapes shapes;
  for (const int64_t width : widths) shapes.push_back({width});
  return shapes;
}

}  // namespace

Cell::Cell(const std::vector<int64_t>& state_widths) : Cell(as_shapes(state_widths), {}) {}

Cell::Cell(StateShapes state_shapes, Shaped /*tag*/) : state_shapes_(std::move(state_shapes)) {
  for (const std::vector<int64_t>& shape : state_shapes_) {
    TORCH_CHECK_VALUE(std::ranges::all_of(shape, [](int64_t size) { return size > 0; }),
                      "tenter::Cell: expected positive state widths, but got ",
                      at::IntArrayRef(shape), ".");
    state_widths_.push_back(c10::multiply_integers(shape));
  }
}

State Cell::zero_state(int64_t batch, const at::TensorOptions& options) const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(state_shapes_.size());
  for (std::vector<int64_t> shape : state_shapes_) {
    shape.insert(shape.begin(), batch);
    tensors.push_back(at::zeros(shape, options));
  }
  return State(std::move(tensors));
}

Step Cell::compute(const at::Tensor& x, const State& state) {
  const bool has_rows = x.defined() && x.dim() >= (x.is_floating_point() ? 2 : 1);
  const bool is_sequence = has_rows && x.dim() > 2 && !state.empty() && state[0].defined() &&
                           state[0].dim() > 0 && state[0].size(0) != x.size(0);
  TORCH_CHECK_VALUE(has_rows && !is_sequence,
                    "tenter: expected input of shape [batch, features] for ", name(), ", but got ",
                    detail::shape_of(x), ". For a whole sequence, use tenter::Recurrent.");
  detail::check_state(*this, state, x.size(0), x.device(), "the state");
  std::optional<record::RunningRows> all_rows;
  if (!record::RunningRows::is_set())
    all_rows.emplace([&] { return x.new_ones({x.size(0)}, at::kBool); });
  Step next = step(x, state);
  TORCH_CHECK_VALUE(next.output.defined(), "tenter: expected step() of ", name(),
                    " to return an output, but got an undefined tensor.");
  detail::check_state(*this, next.state, x.size(0), x.device(), "the state that step() returns");
  // A step may have made its result from a copy of `state`.
  if (!next.state.constants().empty()) next.state = next.state.with_constants({});
  return next;
}

}  // namespace tenter
