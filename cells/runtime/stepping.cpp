#include "cells/runtime/stepping.h"

#include <ATen/ops/ones.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "cells/runtime/absent_gradients.h"
#include "cells/cuda/target.h"
#include "cells/runtime/padding.h"
#include "cells/record/running_rows.h"

namespace tenter::detail {
namespace {

using StepFunction = absl::FunctionRef<Step(const at::Tensor&, const State&, int64_t)>;

State in_rows(const at::Tensor& mask, State chosen, const State& otherwise) {
  for (size_t i = 0; i < chosen.size(); ++i) {
    chosen[i] = detail::in_rows(mask, chosen[i], otherwise[i]);
  }
  return chosen;
}

at::Tensor zero_outside(const at::Tensor& mask, const at::Tensor& rows) {
  return detail::in_rows(mask, rows, rows.new_zeros({}));
}

class Stepper {
 public:
  Stepper(const Sequence& sequence, StepFunction step)
      : sequence_(sequence),
        step_(step),
        padded_(sequence.lengths.defined() && sequence.batch() > 0),
        shortest_(padded_ ? 0 : sequence.steps()),
        longest_(sequence.steps()),
        state_(sequence.state) {
    if (!padded_ || cuda::is_capturing(sequence.x.device())) return;
    const at::Tensor lengths = sequence.lengths.cpu();
    shortest_ = lengths.min().item<int64_t>();
    longest_ = lengths.max().item<int64_t>();
  }

  std::tuple<at::Tensor, State> run() && {
    // Indexing each step instead would make backward quadratic in the length.
    const std::vector<at::Tensor> inputs = sequence_.x.unbind();
    std::vector<at::Tensor> outputs(longest_);
    for (int64_t i = 0; i < longest_; ++i) {
      const int64_t index = sequence_.reverse ? longest_ - 1 - i : i;
      outputs[index] = take_step(inputs[index], index);
    }
    if (outputs.empty()) outputs.push_back(probe());
    outputs.resize(std::max(outputs.size(), inputs.size()), at::zeros_like(outputs.back()));
    const at::Tensor output = at::stack(outputs);
    return {inputs.empty() ? output.narrow(0, 0, 0) : output, state_.with_constants({})};
  }

 private:
  at::Tensor running_at(int64_t index) const {
    return padded_ ? sequence_.lengths.gt(index)
                   : at::ones({sequence_.batch()}, sequence_.x.options().dtype(at::kBool));
  }

  // Each row's first step, for the rows that do not run from the start.
  void remember_first_steps(const State& state) {
    const at::Tensor& lengths = sequence_.lengths;
    const at::Tensor x = sequence_.x.detach();
    const at::Tensor last = (lengths - 1).clamp_min(0).view({1, -1, 1});
    seen_input_ = fill_empty_rows(
        sequence_.reverse ? x.gather(0, last.expand({1, -1, x.size(2)}))[0] : x[0], lengths);
    seen_state_ = state.detach();
    for (size_t i = 0; i < state.size(); ++i) {
      seen_state_[i] = fill_empty_rows(seen_state_[i], lengths);
    }
  }

  at::Tensor take_step(at::Tensor x, int64_t index) {
    State state = state_;
    for (size_t i = 0; i < state.size() && sequence_.resets.defined(); ++i) {
      state[i] = state[i].masked_fill(sequence_.resets[index], 0);
    }
    const at::Tensor running = index < shortest_ ? at::Tensor() : running_at(index);
    if (running.defined()) {
      if (!seen_input_.defined()) remember_first_steps(state);
      x = detail::in_rows(running, x, seen_input_);
      state = in_rows(running, state, seen_state_);
    }
    if (shortest_ < longest_) {
      seen_input_ = x.detach();
      seen_state_ = state.detach();
    }

    const RunningRows rows([&] { return running_at(index); });
    const StepHistory history;
    const Step next = step_(x, state, index);
    if (sequence_.rows_end_apart())
      history.keep_zero_gradients_zero(next, /*has_empty_rows=*/shortest_ == 0);
    state_ = (running.defined() ? in_rows(running, next.state, state_) : next.state)
                 .with_constants(sequence_.state.constants());
    return running.defined() ? zero_outside(running, next.output) : next.output;
  }

  // Zeros that stay in the autograd graph, so that gradients are zero too and not undefined.
  at::Tensor probe() const {
    const at::Tensor& x = sequence_.x;
    const at::Tensor none = at::zeros({sequence_.batch()}, x.options().dtype(at::kBool));
    State state = state_;
    for (size_t i = 0; i < state.size(); ++i) state[i] = zero_outside(none, state_[i]);
    const RunningRows rows([&] { return none.clone(); });
    const at::Tensor zeros = x.narrow(0, 0, 0).sum(0, /*keepdim=*/false, x.scalar_type());
    const StepHistory history;
    const Step next = step_(zeros, state, 0);
    history.drop_nan_gradients(next);
    return zero_outside(none, next.output);
  }

  const Sequence& sequence_;
  StepFunction step_;
  bool padded_;
  // Inside the capture of a CUDA graph the lengths cannot be read, and these are only bounds.
  int64_t shortest_;
  int64_t longest_;
  State state_;
  // What each row last gave the step. Nothing else is sure to be as harmless: zeros have no
  // logarithm.
  at::Tensor seen_input_;
  State seen_state_;
};

}  // namespace

std::tuple<at::Tensor, State> step_through(const Sequence& sequence, StepFunction step) {
  return Stepper(sequence, step).run();
}

}  // namespace tenter::detail
