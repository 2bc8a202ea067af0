#include <ATen/ops/stack.h>
#include <tenter/recurrent.h>

#include <ostream>

#include "cells/checks.h"
#include "cells/fused/sequence.h"
#include "cells/record/recording.h"

namespace tenter {
namespace {

RecurrentImpl::Result run_stepwise(Cell& cell, const at::Tensor& x, State state) {
  std::vector<at::Tensor> outputs;
  outputs.reserve(x.size(0));
  // Indexing each step instead would make backward quadratic in the length.
  const std::vector<at::Tensor> inputs = x.unbind();
  try {
    for (const at::Tensor& input : inputs) {
      Step step = cell.forward(input, state);
      outputs.push_back(std::move(step.output));
      state = std::move(step.state);
    }
  } catch (c10::Error& error) {
    TORCH_RETHROW(error, "tenter: in step ", outputs.size(), " of ", cell.name(), ", on ",
                  x.scalar_type(), " input of shape [steps, batch, features] = ", x.sizes());
  }
  return {at::stack(outputs), std::move(state)};
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Plan& plan) {
  return plan.fused ? stream << "fused" : stream << "stepwise: " << plan.reason;
}

record::Recording RecurrentImpl::record(const at::Tensor& x, const State& state) {
  if (options.fusion == Fusion::kOff) {
    return {.obstacle = {{.reason = "fusion is switched off by Fusion::kOff", .expected = true}}};
  }
  record::Recording recording = record::record_step(*cell_, x, state);
  if (recording.obstacle) return recording;
  // State outside the cell's own bytes shows as a second recording that differs.
  if (const size_t hash = recording.hash(); hash != repeatable_.load()) {
    record::check_repeats(*cell_, recording, record::record_step(*cell_, x, state));
    repeatable_.store(hash);
  }
  return recording;
}

Plan RecurrentImpl::explain(const at::Tensor& x, const State& state) {
  const record::Recording recording = record(x, detail::check_sequence(*cell_, x, state));
  if (recording.obstacle) return {.fused = false, .reason = recording.obstacle->reason};
  return {.fused = true};
}

RecurrentImpl::Result RecurrentImpl::run(const at::Tensor& x, const State& state) {
  const State first = detail::check_sequence(*cell_, x, state);
  record::Recording recording = record(x, first);
  if (!recording.obstacle) return fused::run_sequence(std::move(recording), x, first);

  const record::Obstacle& obstacle = *recording.obstacle;
  TORCH_CHECK(options.fusion != Fusion::kRequired, "tenter: Fusion::kRequired is set, but ",
              cell_->name(), " cannot be fused: ", obstacle.reason,
              ". Remove the cause, or use Fusion::kAuto.");
  Result result = run_stepwise(*cell_, x, first);
  if (!obstacle.expected && !warned_.exchange(true)) {
    TORCH_WARN("tenter: ", cell_->name(), " runs stepwise, which is slower: ", obstacle.reason,
               ". Fusion::kOff silences this warning.");
  }
  return result;
}

}  // namespace tenter
