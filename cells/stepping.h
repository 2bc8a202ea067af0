// The loop over a sequence's steps, for everything that runs them one by one through ATen.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <tuple>

#include "cells/sequence.h"

namespace tenter::detail {

// The rows of the batch that take part in a step: those that have not reached their length.
class StepRows {
 public:
  // Without `index`, all of them. Without `step`, none.
  StepRows(std::optional<int64_t> step, at::Tensor index) : step_(step), index_(std::move(index)) {}

  int64_t step() const { return step_.value_or(0); }
  // From [batch, ...].
  at::Tensor of(const at::Tensor& batch) const;
  // From [steps, batch, width].
  at::Tensor of_step(const at::Tensor& sequence) const;

 private:
  std::optional<int64_t> step_;
  at::Tensor index_;
};

// Calls `step` with the input and state of those rows. If no row has any step, it makes one call on
// an empty batch, to learn the shape of the output.
std::tuple<at::Tensor, State> step_through(
    const Sequence& sequence,
    absl::FunctionRef<Step(const at::Tensor& x, const State& state, const StepRows& rows)> step);

}  // namespace tenter::detail
