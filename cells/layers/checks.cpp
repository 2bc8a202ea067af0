#include "cells/layers/checks.h"

#include <ATen/autocast_mode.h>
#include <ATen/ops/_assert_async.h>

#include <algorithm>
#include <span>

#include "cells/runtime/padding.h"

namespace tenter::detail {
namespace {

bool under_autocast(const at::Tensor& x) {
  const at::DeviceType type = x.device().type();
  return at::autocast::is_autocast_available(type) && at::autocast::is_autocast_enabled(type);
}

}  // namespace

at::ScalarType check_against_parameters(const torch::nn::Module& module, const at::Tensor& x) {
  std::vector<at::Tensor> parameters = module.parameters();
  std::erase_if(parameters, [](const at::Tensor& p) { return !p.is_floating_point(); });
  if (parameters.empty()) return x.scalar_type();

  const auto same_device = [&](const at::Tensor& p) { return p.device() == x.device(); };
  TORCH_CHECK_VALUE(std::ranges::any_of(parameters, same_device), "tenter: expected input on ",
                    parameters[0].device(), ", where the parameters of ", module.name(),
                    " are, but got ", x.device(), ". Move one of them with to().");
  if (!x.is_floating_point()) return parameters[0].scalar_type();

  const auto same_dtype = [&](const at::Tensor& p) { return p.dtype() == x.dtype(); };
  TORCH_CHECK_TYPE(std::ranges::any_of(parameters, same_dtype) || under_autocast(x),
                   "tenter: expected input of dtype ", parameters[0].scalar_type(),
                   ", as the parameters of ", module.name(), " are, but got ", x.scalar_type(),
                   ". Convert one of them with to().");
  return x.scalar_type();
}

std::string shape_of(const at::Tensor& tensor) {
  return tensor.defined() ? c10::str(tensor.sizes()) : "an undefined tensor";
}

void check_resets(const at::Tensor& resets, const at::Tensor& x) {
  TORCH_CHECK_VALUE(resets.sizes() == x.sizes().slice(0, 2), "tenter: expected resets of shape ",
                    x.sizes().slice(0, 2), ", like the input's first two axes, but got ",
                    resets.sizes(), ".");
}

namespace {

State first_state(const Cell& cell, const at::Tensor& x, const State& state) {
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

// A copy, because backward reads it.
at::Tensor checked_lengths(const at::Tensor& lengths, const Sequence& sequence) {
  TORCH_CHECK_VALUE(lengths.dim() == 1 && lengths.size(0) == sequence.batch(),
                    "tenter: expected one length for each of the batch's ", sequence.batch(),
                    " rows, but got shape ", lengths.sizes(), ".");
  TORCH_CHECK_TYPE(c10::isIntegralType(lengths.scalar_type(), /*includeBool=*/false),
                   "tenter: expected integer lengths, but got ", lengths.scalar_type(),
                   ". Convert them with to(torch::kLong).");
  const at::Tensor copy = lengths.to(at::kLong, /*non_blocking=*/false, /*copy=*/true);
  if (copy.is_cpu()) {
    for (const int64_t length : std::span(copy.const_data_ptr<int64_t>(), copy.numel())) {
      TORCH_CHECK_VALUE(length >= 0 && length <= sequence.steps(),
                        "tenter: expected lengths from 0 to the input's ", sequence.steps(),
                        " steps, but got ", length, ".");
    }
  } else {
    at::_assert_async(copy.clamp(0, sequence.steps()).eq(copy).all(),
                      "tenter: expected lengths from 0 to the input's number of steps.");
  }
  return copy.to(sequence.x.device(), /*non_blocking=*/copy.is_cpu());
}

// In reverse, an episode is entered at the step before the next one's start.
at::Tensor resets_before_steps(const at::Tensor& resets, const Sequence& sequence) {
  at::Tensor starts = resets.to(sequence.x.device(), resets.is_cpu()).ne(0).unsqueeze(2);
  if (!sequence.reverse || sequence.steps() == 0) return starts;
  if (sequence.lengths.defined()) starts &= valid_steps(sequence.lengths, sequence.steps());
  starts.select(0, 0).zero_();
  return starts.roll(-1, 0);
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
                      cell.name(), ", but got ", shape_of(tensor), ".");
    TORCH_CHECK_VALUE(tensor.device() == x.device(), "tenter: expected tensor ", i, " of ", role,
                      " on ", x.device(), ", like the input, but got ", tensor.device(),
                      ". Move it with to().");
  }
}

Sequence check_sequence(const Cell& cell, const RecurrentOptions& options, const at::Tensor& x,
                        const State& state, const SequenceOptions& extra) {
  TORCH_CHECK_VALUE(x.defined() && x.dim() == 3, "tenter: expected input of shape ",
                    options.batch_first ? "[batch, steps, features]" : "[steps, batch, features]",
                    ", but got ", shape_of(x), ". For a single sequence, add the batch axis with ",
                    options.batch_first ? "unsqueeze(0)." : "unsqueeze(1).");
  Sequence sequence{.x = options.batch_first ? x.transpose(0, 1) : x, .reverse = options.reverse};
  for (const at::Tensor& constant : extra.constants) {
    TORCH_CHECK_VALUE(
        constant.defined() && constant.dim() > 0 && constant.size(0) == sequence.batch(),
        "tenter: expected each constant to have the batch's ", sequence.batch(), " rows, but got ",
        shape_of(constant), ". Use expand() for one that all rows share.");
  }
  const State first = first_state(cell, sequence.x, state);
  std::vector<at::Tensor> constants = extra.constants;
  if (extra.lengths.defined()) {
    sequence.lengths = checked_lengths(extra.lengths, sequence);
    // The step may multiply a whole constant by a weight, whose gradient then reads every row.
    for (at::Tensor& constant : constants) constant = fill_empty_rows(constant, sequence.lengths);
  }
  sequence.state = first.with_constants(std::move(constants));
  if (extra.resets.defined()) {
    check_resets(extra.resets, x);
    sequence.resets =
        resets_before_steps(options.batch_first ? extra.resets.t() : extra.resets, sequence);
  }
  return sequence;
}

}  // namespace tenter::detail
