#include "cells/checks.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

namespace tenter::detail {
namespace {

bool under_autocast(const at::Tensor& x) {
  const at::DeviceType type = x.device().type();
  return at::autocast::is_autocast_available(type) && at::autocast::is_autocast_enabled(type);
}

// Returns the dtype of the state. An integer input, such as token numbers, leaves it to the cell.
at::ScalarType check_against_parameters(const Cell& cell, const at::Tensor& x) {
  std::vector<at::Tensor> parameters = cell.parameters();
  std::erase_if(parameters, [](const at::Tensor& p) { return !p.is_floating_point(); });
  if (parameters.empty()) return x.scalar_type();

  const auto same_device = [&](const at::Tensor& p) { return p.device() == x.device(); };
  TORCH_CHECK_VALUE(std::ranges::any_of(parameters, same_device), "tenter: expected input on ",
                    parameters[0].device(), ", where the parameters of ", cell.name(),
                    " are, but got ", x.device(), ". Move one of them with to().");
  if (!x.is_floating_point()) return parameters[0].scalar_type();

  const auto same_dtype = [&](const at::Tensor& p) { return p.dtype() == x.dtype(); };
  TORCH_CHECK_TYPE(std::ranges::any_of(parameters, same_dtype) || under_autocast(x),
                   "tenter: expected input of dtype ", parameters[0].scalar_type(),
                   ", as the parameters of ", cell.name(), " are, but got ", x.scalar_type(),
                   ". Convert one of them with to().");
  return x.scalar_type();
}

}  // namespace

void check_state(const Cell& cell, const State& state, const at::Tensor& x, const char* role) {
  const std::vector<int64_t>& widths = cell.state_widths();
  TORCH_CHECK_VALUE(state.size() == widths.size(), "tenter: expected ", role, " to have ",
                    widths.size(), " tensor(s), as ", cell.name(), " declares, but got ",
                    state.size(), ".");
  for (size_t i = 0; i < widths.size(); ++i) {
    const std::array<int64_t, 2> expected{x.size(-2), widths[i]};
    const at::Tensor& tensor = state[i];
    TORCH_CHECK_VALUE(tensor.defined() && tensor.sizes() == expected, "tenter: expected tensor ", i,
                      " of ", role, " to be [batch, width] = ", at::IntArrayRef(expected), " for ",
                      cell.name(), ", but got ",
                      tensor.defined() ? c10::str(tensor.sizes()) : "an undefined tensor", ".");
    TORCH_CHECK_VALUE(tensor.device() == x.device(), "tenter: expected tensor ", i, " of ", role,
                      " on ", x.device(), ", like the input, but got ", tensor.device(),
                      ". Move it with to().");
  }
}

State check_sequence(const Cell& cell, const at::Tensor& x, const State& state) {
  TORCH_CHECK_VALUE(x.defined() && x.dim() == 3,
                    "tenter: expected input of shape [steps, batch, features], but got ",
                    x.defined() ? c10::str(x.sizes()) : "an undefined tensor",
                    ". For a single sequence, add the batch axis with unsqueeze(1).");
  TORCH_CHECK_VALUE(x.size(0) > 0, "tenter: expected at least one step, but got input of shape ",
                    x.sizes(), ".");
  const at::ScalarType dtype = check_against_parameters(cell, x);
  if (state.empty()) return cell.zero_state(x.size(1), at::device(x.device()).dtype(dtype));

  check_state(cell, state, x, "the state");
  for (const at::Tensor& tensor : state) {
    TORCH_CHECK_TYPE(tensor.scalar_type() == dtype || under_autocast(x),
                     "tenter: expected a state of dtype ", dtype, ", but got ",
                     tensor.scalar_type(), ". Convert it with to().");
  }
  return state;
}

}  // namespace tenter::detail
