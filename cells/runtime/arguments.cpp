// Checks the arguments of a call.
#include <ATen/ExpandUtils.h>
#include <ATen/ops/_assert_async.h>

#include <span>

#include "cells/runtime/padding.h"
#include "cells/runtime/scan.h"

namespace tenter::runtime {
namespace {

using record::Sequence;

std::string sizes_of(const at::Tensor& tensor) {
  return tensor.defined() ? c10::str(tensor.sizes()) : "an undefined tensor";
}

void take_inputs(Sequence& sequence, const Tensors& inputs, const ScanOptions& options) {
  const char* axes = options.batch_first ? "[batch, steps" : "[steps, batch";
  for (size_t i = 0; const at::Tensor& x : inputs) {
    TORCH_CHECK_VALUE(x.defined() && x.dim() >= 2, "tenter: expected input ", i, " to have shape ",
                      axes, ", ...], but got ", sizes_of(x), ".");
    TORCH_CHECK_VALUE(x.sizes().slice(0, 2) == inputs[0].sizes().slice(0, 2),
                      "tenter: expected input ", i, " to begin with ", axes,
                      "] = ", inputs[0].sizes().slice(0, 2), ", as input 0 does, but got shape ",
                      x.sizes(), ".");
    sequence.inputs.push_back(options.batch_first ? x.transpose(0, 1) : x);
    ++i;
  }
  TORCH_CHECK_VALUE(
      !inputs.empty() || options.steps.value_or(-1) >= 0,
      "tenter: expected an input or a number of steps. Without input, set {.steps = n}.");
  sequence.steps = inputs.empty() ? *options.steps : sequence.inputs[0].size(0);
  TORCH_CHECK_VALUE(options.steps.value_or(sequence.steps) == sequence.steps,
                    "tenter: expected `steps` to be the input's ", sequence.steps, ", but got ",
                    *options.steps, ". Leave it out, or cut the input.");
}

void take_state(Sequence& sequence, const Tensors& state) {
  TORCH_CHECK_VALUE(!state.empty() || !sequence.inputs.empty(),
                    "tenter: expected a state or an input, to tell the size of the batch.");
  for (size_t i = 0; const at::Tensor& tensor : state) {
    TORCH_CHECK_VALUE(tensor.defined() && tensor.dim() >= 1, "tenter: expected tensor ", i,
                      " of the state to have shape [batch, ...], but got ", sizes_of(tensor),
                      ". Use expand() for one that all rows share.");
    ++i;
  }
  sequence.state = state;
  const at::Tensor& first = sequence.inputs.empty() ? state[0] : sequence.inputs[0];
  sequence.batch = first.size(sequence.inputs.empty() ? 0 : 1);
  sequence.device = first.device();
  for (size_t i = 0; const at::Tensor& tensor : state) {
    TORCH_CHECK_VALUE(tensor.size(0) == sequence.batch, "tenter: expected tensor ", i,
                      " of the state to have the batch's ", sequence.batch, " rows, but got shape ",
                      tensor.sizes(), ".");
    ++i;
  }
}

// A copy, because backward reads it.
at::Tensor checked_lengths(const at::Tensor& lengths, const Sequence& sequence) {
  TORCH_CHECK_VALUE(lengths.dim() == 1 && lengths.size(0) == sequence.batch,
                    "tenter: expected one length for each of the batch's ", sequence.batch,
                    " rows, but got shape ", lengths.sizes(), ".");
  TORCH_CHECK_TYPE(c10::isIntegralType(lengths.scalar_type(), /*includeBool=*/false),
                   "tenter: expected integer lengths, but got ", lengths.scalar_type(),
                   ". Convert them with to(torch::kLong).");
  const at::Tensor copy = lengths.to(at::kLong, /*non_blocking=*/false, /*copy=*/true);
  if (copy.is_cpu() && !may_be_fake(copy)) {
    for (const int64_t length : std::span(copy.const_data_ptr<int64_t>(), copy.numel())) {
      TORCH_CHECK_VALUE(length >= 0 && length <= sequence.steps,
                        "tenter: expected lengths from 0 to the input's ", sequence.steps,
                        " steps, but got ", length, ".");
    }
  } else {
    at::_assert_async(copy.clamp(0, sequence.steps).eq(copy).all(),
                      "tenter: expected lengths from 0 to the input's number of steps.");
  }
  return copy.to(sequence.device, /*non_blocking=*/copy.is_cpu());
}

// In reverse, an episode is entered at the step before the next one's start.
at::Tensor resets_before_steps(const at::Tensor& resets, const Sequence& sequence,
                               bool batch_first) {
  const std::array sizes{batch_first ? sequence.batch : sequence.steps,
                         batch_first ? sequence.steps : sequence.batch};
  TORCH_CHECK_VALUE(resets.sizes() == sizes, "tenter: expected resets of shape ",
                    at::IntArrayRef(sizes), ", like the input's first two axes, but got ",
                    resets.sizes(), ".");
  at::Tensor starts =
      (batch_first ? resets.t() : resets).to(sequence.device, resets.is_cpu()).ne(0).unsqueeze(2);
  if (!sequence.reverse || sequence.steps == 0) return starts;
  if (sequence.lengths.defined()) starts &= valid_steps(sequence.lengths, sequence.steps);
  starts.select(0, 0).zero_();
  return starts.roll(-1, 0);
}

void take_reset_to(Sequence& sequence, const Tensors& reset_to) {
  if (reset_to.empty()) return;
  TORCH_CHECK_VALUE(sequence.resets.defined(),
                    "tenter: expected resets beside reset_to, to say where they happen.");
  TORCH_CHECK_VALUE(reset_to.size() == sequence.state.size(), "tenter: expected reset_to to have ",
                    sequence.state.size(), " tensor(s), as the state has, but got ",
                    reset_to.size(), ".");
  for (size_t i = 0; i < reset_to.size(); ++i) {
    const at::Tensor& fresh = reset_to[i];
    const at::Tensor& state = sequence.state[i];
    TORCH_CHECK_VALUE(fresh.defined() && at::is_expandable_to(fresh.sizes(), state.sizes()),
                      "tenter: expected tensor ", i, " of reset_to to broadcast to the state's ",
                      state.sizes(), ", but got ", sizes_of(fresh), ".");
    sequence.reset_to.push_back(fresh.to(state.scalar_type()));
  }
}

}  // namespace

Sequence make_sequence(const Tensors& state, const Tensors& inputs, const ScanOptions& options) {
  TORCH_CHECK_VALUE(
      options.segment_steps >= 0,
      "tenter: expected segment_steps to be positive, or 0 to leave it open, but got ",
      options.segment_steps, ".");
  Sequence sequence{.reverse = options.reverse};
  take_inputs(sequence, inputs, options);
  take_state(sequence, state);
  if (options.lengths.defined()) sequence.lengths = checked_lengths(options.lengths, sequence);
  if (options.resets.defined())
    sequence.resets = resets_before_steps(options.resets, sequence, options.batch_first);
  take_reset_to(sequence, options.reset_to);
  for (const Tensors* tensors : {&sequence.inputs, &sequence.state, &sequence.reset_to}) {
    for (const at::Tensor& tensor : *tensors) {
      TORCH_CHECK_VALUE(tensor.device() == sequence.device,
                        "tenter: expected all inputs and states on ", sequence.device,
                        ", but one is on ", tensor.device(), ". Move it with to().");
    }
  }
  return sequence;
}

}  // namespace tenter::runtime
