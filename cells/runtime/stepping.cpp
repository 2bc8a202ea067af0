#include "cells/runtime/stepping.h"

#include <ATen/ops/full.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "cells/record/running_rows.h"
#include "cells/runtime/absent_gradients.h"
#include "cells/runtime/padding.h"

namespace tenter::runtime {
namespace {

Tensors each_in_rows(const at::Tensor& mask, Tensors chosen, const Tensors& otherwise) {
  for (size_t i = 0; i < chosen.size(); ++i) chosen[i] = in_rows(mask, chosen[i], otherwise[i]);
  return chosen;
}

Tensors zero_outside(const at::Tensor& mask, Tensors tensors) {
  for (at::Tensor& rows : tensors) rows = in_rows(mask, rows, rows.new_zeros({}));
  return tensors;
}

Tensors detached(Tensors tensors) {
  for (at::Tensor& tensor : tensors) tensor = tensor.detach();
  return tensors;
}

class Stepper {
 public:
  Stepper(const record::Sequence& sequence, IndexedStep step)
      : sequence_(sequence),
        step_(step),
        padded_(sequence.lengths.defined() && sequence.batch > 0),
        state_(sequence.state) {
    std::tie(shortest_, longest_) = bounds_of_lengths(sequence.lengths, sequence.steps);
  }

  Scanned run() && {
    // Indexing each step instead would make backward quadratic in the length.
    std::vector<Tensors> inputs;
    for (const at::Tensor& x : sequence_.inputs) inputs.push_back(x.unbind());
    std::vector<Tensors> by_step(longest_);
    for (int64_t i = 0; i < longest_; ++i) {
      const int64_t index = sequence_.reverse ? longest_ - 1 - i : i;
      Tensors x;
      for (const Tensors& steps : inputs) x.push_back(steps[index]);
      by_step[index] = take_step(std::move(x), index);
    }
    if (by_step.empty()) by_step.push_back(probe());
    return {std::move(state_), stacked(by_step)};
  }

 private:
  Tensors stacked(const std::vector<Tensors>& by_step) const {
    const size_t count = by_step[0].size();
    for (const Tensors& outputs : by_step) {
      TORCH_CHECK_VALUE(outputs.size() == count,
                        "tenter: expected each step to give as many outputs as the first, ", count,
                        ", but one gave ", outputs.size(), ".");
    }
    Tensors all;
    for (size_t i = 0; i < count; ++i) {
      Tensors steps;
      for (const Tensors& outputs : by_step) steps.push_back(outputs[i]);
      if (std::ssize(steps) < sequence_.steps)
        steps.resize(sequence_.steps, at::zeros_like(steps.back()));
      all.push_back(at::stack(steps));
      if (sequence_.steps == 0) all.back() = all.back().narrow(0, 0, 0);
    }
    return all;
  }

  at::Tensor for_all_rows(bool truth) const {
    return at::full({sequence_.batch}, truth, at::device(sequence_.device).dtype(at::kBool));
  }

  at::Tensor running_at(int64_t index) const {
    return padded_ ? sequence_.lengths.gt(index) : for_all_rows(true);
  }

  // Each row's first step, for the rows that do not run from the start.
  void remember_first_steps(const Tensors& state) {
    const at::Tensor& lengths = sequence_.lengths;
    seen_.emplace();
    for (const at::Tensor& x : detached(sequence_.inputs)) {
      at::Tensor first = x[0];
      if (sequence_.reverse) {
        at::DimVector column(x.dim(), 1);
        column[1] = -1;
        first =
            x.gather(0, (lengths - 1).clamp_min(0).view(column).expand_as(x.narrow(0, 0, 1)))[0];
      }
      seen_->x.push_back(fill_empty_rows(first, lengths));
    }
    for (const at::Tensor& tensor : detached(state))
      seen_->state.push_back(fill_empty_rows(tensor, lengths));
  }

  Tensors state_after_resets(int64_t index) const {
    Tensors state = state_;
    for (size_t i = 0; i < state.size() && sequence_.resets.defined(); ++i) {
      const at::Tensor fresh =
          sequence_.reset_to.empty() ? state[i].new_zeros({}) : sequence_.reset_to[i];
      state[i] = in_rows(sequence_.resets[index].logical_not(), state[i], fresh);
    }
    return state;
  }

  Tensors take_step(Tensors x, int64_t index) {
    Tensors state = state_after_resets(index);
    const at::Tensor running = index < shortest_ ? at::Tensor() : running_at(index);
    if (running.defined()) {
      if (!seen_) remember_first_steps(state);
      x = each_in_rows(running, std::move(x), seen_->x);
      state = each_in_rows(running, std::move(state), seen_->state);
    }
    if (shortest_ < longest_) seen_ = {detached(x), detached(state)};

    const record::RunningRows rows([&] { return running_at(index); });
    const StepHistory history;
    Scanned next = step_(state, x, index);
    if (sequence_.rows_end_apart())
      history.keep_zero_gradients_zero(next, /*has_empty_rows=*/shortest_ == 0);
    if (running.defined()) history.keep_padding_out(state, x, next, running);
    state_ = running.defined() ? each_in_rows(running, std::move(next.state), state_)
                               : std::move(next.state);
    return running.defined() ? zero_outside(running, std::move(next.outputs))
                             : std::move(next.outputs);
  }

  // Zeros that stay in the autograd graph, so that gradients are zero too and not undefined.
  Tensors probe() const {
    const at::Tensor none = for_all_rows(false);
    Tensors zeros;
    for (const at::Tensor& x : sequence_.inputs) {
      zeros.push_back(x.narrow(0, 0, 0).sum(0, /*keepdim=*/false, x.scalar_type()));
    }
    const Tensors state = zero_outside(none, state_);
    const record::RunningRows rows([&] { return none.clone(); });
    const StepHistory history;
    const Scanned next = step_(state, zeros, 0);
    history.drop_gradients(next);
    return zero_outside(none, next.outputs);
  }

  struct Arguments {
    Tensors x, state;
  };

  const record::Sequence& sequence_;
  IndexedStep step_;
  bool padded_;
  int64_t shortest_ = 0;
  int64_t longest_ = 0;
  Tensors state_;
  // What each row last gave the step. Nothing else is sure to be as harmless: zeros have no
  // logarithm.
  std::optional<Arguments> seen_;
};

}  // namespace

Scanned step_through(const record::Sequence& sequence, IndexedStep step) {
  return Stepper(sequence, step).run();
}

}  // namespace tenter::runtime
