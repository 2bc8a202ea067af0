#include <ATen/ops/zeros.h>
#include <tenter/cell.h>

#include <algorithm>

#include "cells/layers/checks.h"
#include "cells/record/running_rows.h"

namespace tenter {

Cell::Cell(std::vector<int64_t> state_widths) : state_widths_(std::move(state_widths)) {
  TORCH_CHECK_VALUE(std::ranges::all_of(state_widths_, [](int64_t width) { return width > 0; }),
                    "tenter::Cell: expected positive state widths, but got ",
                    at::IntArrayRef(state_widths_), ".");
}

State Cell::zero_state(int64_t batch, const at::TensorOptions& options) const {
  std::vector<at::Tensor> tensors;
  tensors.reserve(state_widths_.size());
  for (const int64_t width : state_widths_) tensors.push_back(at::zeros({batch, width}, options));
  return State(std::move(tensors));
}

Step Cell::compute(const at::Tensor& x, const State& state) {
  TORCH_CHECK_VALUE(x.defined() && x.dim() == 2,
                    "tenter: expected input of shape [batch, features] for ", name(), ", but got ",
                    detail::shape_of(x), ". For a whole sequence, use tenter::Recurrent.");
  detail::check_state(*this, state, x, "the state");
  std::optional<detail::RunningRows> all_rows;
  if (!detail::RunningRows::is_set())
    all_rows.emplace([&] { return x.new_ones({x.size(0)}, at::kBool); });
  Step next = step(x, state);
  TORCH_CHECK_VALUE(next.output.defined(), "tenter: expected step() of ", name(),
                    " to return an output, but got an undefined tensor.");
  detail::check_state(*this, next.state, x, "the state that step() returns");
  // A step may have made its result from a copy of `state`.
  if (!next.state.constants().empty()) next.state = next.state.with_constants({});
  return next;
}

}  // namespace tenter
