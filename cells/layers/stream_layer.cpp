#include "cells/layers/stream_layer.h"

#include <ATen/ops/zeros.h>

#include <cstring>
#include <set>

#include "cells/layers/checks.h"
#include "cells/runtime/step_cache.h"
#include "cells/runtime/trust.h"
#include "cells/passes/tiny_numbers.h"
#include "cells/record/recording.h"
#include "cells/loops/slot_tensors.h"

namespace tenter::detail {
namespace {

at::Tensor snapshot(const at::Tensor& tensor) {
  return tensor.detach().clone(at::MemoryFormat::Contiguous);
}

State snapshot(const State& state) {
  std::vector<at::Tensor> tensors;
  for (const at::Tensor& tensor : state) tensors.push_back(snapshot(tensor));
  return State(std::move(tensors)).with_constants(state.constants());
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
int64_t only_input_width(Cell& cell, Sequence trial) {
  const auto try_width = [&](int64_t width) {
    trial.x = trial.x.new_zeros({1, trial.batch(), width});
    record::Fit fit = record::try_input(cell, trial);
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

Sequence first_step(Cell& cell, const StreamOptions& options, at::ScalarType dtype) {
  Sequence first = check_sequence(cell, {}, at::zeros({1, options.batch, options.features}, dtype),
                                  options.state, {.constants = options.constants});
  if (options.features == 0) {
    first.x = first.x.new_zeros({1, options.batch, only_input_width(cell, first)});
  }
  first.state = snapshot(first.state);
  return first;
}

}  // namespace

StreamLayer::StreamLayer(Cell& cell, const StreamOptions& options, at::ScalarType dtype)
    : first_(first_step(cell, options, dtype)), state_(snapshot(first_.state)) {
  record::Recording recording = record::record_step(cell, first_, dtype);
  check_streamable(cell, recording.obstacle);
  TORCH_CHECK(recording.noise.empty(),
              "tenter: a stream cannot draw random numbers, but the step of ", cell.name(),
              " does. Call eval() first.");

  const ir::Slots& slots = recording.slots;
  step_ = runtime::find_compiled_step(recording.graph, slots);
  check_streamable(cell, runtime::vet_step(cell, *step_, recording, /*steps=*/INT64_MAX,
                                         [&](const record::OnDraw& /*unused*/) {
                                           return record::record_step(cell, first_, dtype);
                                         }));
  scalars_ = std::move(recording.scalars);
  slots_.resize(slots.end_of_arguments());
  for (int i = 0; i < slots.states; ++i) {
    slots_[slots.first_state(i)] = slots_[ir::Slots::last_state(i)] = strided(state_[i]);
  }
  for (int i = 0; i < slots.captured; ++i) {
    slots_[slots.capture(i)] = strided(captured_.emplace_back(snapshot(recording.captured[i])));
  }
  const auto prepare =
      dtype == at::kFloat ? cpu::PreparedRun::prepare<float> : cpu::PreparedRun::prepare<double>;
  run_ = prepare(step_->forward(passes::SlotSet(slots.end_of_arguments())).pass.on_cpu(),
                 {.steps = options.max_steps,
                  .batch = options.batch,
                  .slots = slots_,
                  .scalars = scalars_,
                  .flush_denormals = !passes::can_tell_tiny_from_zero(step_->recorded(), scalars_,
                                                                     /*trains=*/false)});
}

void StreamLayer::rehearse(Cell& cell) const { cell.forward(first_.x[0], first_.state); }

void StreamLayer::run(loops::Strided in, loops::Strided out, int64_t steps) {
  slots_[step_->slots().input()] = in;
  slots_[ir::Slots::output()] = out;
  run_->run(steps);
}

void StreamLayer::reset() {
  for (size_t i = 0; i < state_.size(); ++i) {
    std::memcpy(state_[i].data_ptr(), first_.state[i].const_data_ptr(), state_[i].nbytes());
  }
}

}  // namespace tenter::detail
