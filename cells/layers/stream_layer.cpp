#include "cells/layers/stream_layer.h"

#include <ATen/ops/zeros.h>

#include <cstring>
#include <set>

#include "cells/layers/checks.h"
#include "cells/layers/recurrences.h"
#include "cells/loops/slot_tensors.h"
#include "cells/passes/tiny_numbers.h"
#include "cells/record/recording.h"
#include "cells/runtime/faults.h"
#include "cells/runtime/step_cache.h"
#include "cells/runtime/trust.h"

namespace tenter::detail {
namespace {

at::Tensor snapshot(const at::Tensor& tensor) {
  return tensor.detach().clone(at::MemoryFormat::Contiguous);
}

Tensors snapshot(Tensors state) {
  for (at::Tensor& tensor : state) tensor = snapshot(tensor);
  return state;
}

void check_streamable(const Cell& cell, const std::optional<record::Obstacle>& obstacle) {
  TORCH_CHECK(!obstacle, "tenter: only a fused cell can be streamed, and ", cell.name(),
              " is not: ", obstacle->reason,
              ". Remove the cause, or call the layer on each block with its last state.");
}

// For a step that refuses a wrong width in words of its own, as the stock cells do: the sizes of
// its weights, whole or less what a cat() could have added.
std::set<int64_t> likely_widths(const Cell& cell) {
  std::set<int64_t> widths{1};
  for (const at::Tensor& weight : cell.parameters()) {
    for (const int64_t size : weight.sizes()) {
      widths.insert(size);
      for (const int64_t state : cell.state_widths())
        widths.insert(std::max<int64_t>(1, size - state));
    }
  }
  return widths;
}

// Raw pointers cannot say how wide they are, so the step must allow exactly one width.
int64_t only_input_width(Cell& cell, CellSequence trial) {
  CellRecurrence recurrence(cell, trial.constants, Observers::kHidden);
  const auto try_width = [&](int64_t width) {
    at::Tensor& x = trial.sequence.inputs[0];
    x = x.new_zeros({1, trial.sequence.batch, width});
    record::Fit fit = record::try_input(recurrence, trial.sequence);
    if (fit.obstacle && fit.obstacle->expected) check_streamable(cell, fit.obstacle);
    return fit;
  };
  const int64_t width = 2 + try_width(2).shortfall;
  if (width > 0 && try_width(width).shortfall == 0 && try_width(width + 1).shortfall == -1)
    return width;

  std::set<int64_t> widths = likely_widths(cell);
  std::erase_if(widths, [&](int64_t each) { return try_width(each).obstacle.has_value(); });
  TORCH_CHECK_VALUE(widths.size() == 1 && try_width(*widths.begin() + 1).obstacle,
                    "tenter: the step of ", cell.name(),
                    " does not show how wide its input is. Say so, as in stream({.features = 8}).");
  return *widths.begin();
}

CellSequence first_step(Cell& cell, const StreamOptions& options, at::ScalarType dtype) {
  CellSequence first =
      check_sequence(cell, {}, at::zeros({1, options.batch, options.features}, dtype),
                     options.state, {.constants = options.constants});
  if (options.features == 0) {
    first.sequence.inputs[0] = at::zeros({1, options.batch, only_input_width(cell, first)}, dtype);
  }
  first.sequence.state = snapshot(first.sequence.state);
  return first;
}

}  // namespace

StreamLayer::StreamLayer(Cell& cell, const StreamOptions& options, at::ScalarType dtype)
    : first_(first_step(cell, options, dtype)), state_(snapshot(first_.sequence.state)) {
  CellRecurrence recurrence(cell, first_.constants, Observers::kHidden);
  record::Recording recording = record_step(recurrence, first_.sequence, {.dtype = dtype});
  check_streamable(cell, recording.obstacle);
  TORCH_CHECK(recording.noise.empty(),
              "tenter: a stream cannot draw random numbers, but the step of ", cell.name(),
              " does. Call eval() first.");
  TORCH_CHECK(recording.taps.empty(), "tenter: a stream keeps no values but its output, and ",
              cell.name(), " has a Capture inside. Destroy that first.");
  const auto expect_dtype = [&](at::ScalarType other) {
    TORCH_CHECK_TYPE(other == dtype, "tenter: a stream holds only ", dtype,
                     " numbers, but the step of ", cell.name(), " has ", other,
                     " ones in its state or output, or computes in them.");
  };
  expect_dtype(recording.dtype);
  expect_dtype(recording.outputs[0].dtype);
  for (const at::Tensor& tensor : state_) expect_dtype(tensor.scalar_type());

  const ir::Signature& signature = recording.signature;
  step_ = runtime::find_compiled_step(recording.graph, signature);
  check_streamable(cell, runtime::vet_step(recurrence, first_.sequence, dtype, *step_, recording,
                                           /*steps=*/INT64_MAX));
  scalars_ = std::move(recording.scalars);
  output_slot_ = signature.slots(ir::Role::kOutput)[0];
  slots_.resize(signature.size());
  for (size_t i = 0; const auto [first, last] : signature.states()) {
    slots_[first] = slots_[last] = strided(state_[i++].view({options.batch, -1}));
  }
  for (int slot = 0; slot < signature.size(); ++slot) {
    if (recording.captured[slot].defined()) {
      slots_[slot] = strided(captured_.emplace_back(snapshot(recording.captured[slot])));
      if (signature[slot].transposed) slots_[slot] = strided(captured_.back().t());
    } else if (signature[slot].role == ir::Role::kFaults) {
      slots_[slot] = strided(faults_ = at::zeros({options.batch, signature[slot].width}, dtype));
    }
  }
  const auto prepare =
      dtype == at::kFloat ? cpu::PreparedRun::prepare<float> : cpu::PreparedRun::prepare<double>;
  run_ = prepare(step_->inference().pass.on_cpu(),
                 {.steps = options.max_steps,
                  .batch = options.batch,
                  .slots = slots_,
                  .scalars = scalars_,
                  .flush_denormals = !passes::can_tell_tiny_from_zero(step_->recorded(), scalars_,
                                                                      /*trains=*/false)});
}

void StreamLayer::run(loops::Strided in, loops::Strided out, int64_t steps) {
  slots_[0] = in;  // A recording's first slot is its input.
  slots_[output_slot_] = out;
  if (faults_.defined()) std::memset(faults_.data_ptr(), 0, faults_.nbytes());
  run_->run(steps);
  if (faults_.defined()) runtime::throw_faults(faults_);
}

void StreamLayer::reset() {
  for (size_t i = 0; i < state_.size(); ++i) {
    std::memcpy(state_[i].data_ptr(), first_.sequence.state[i].const_data_ptr(),
                state_[i].nbytes());
  }
}

}  // namespace tenter::detail
