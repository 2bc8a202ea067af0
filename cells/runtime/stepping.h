// The loop over a sequence's steps, for everything that runs them one by one through ATen.
#pragma once

#include <absl/functional/function_ref.h>

#include <tuple>

#include "cells/record/sequence.h"

namespace tenter::detail {

// Calls `step` on the whole batch, with the state after any reset. A row that is not running
// repeats a step of its own, and what it gives is dropped. If no row has any step, there is one
// call with `index` 0 and zeros for data, to learn the shape of the output.
std::tuple<at::Tensor, State> step_through(
    const Sequence& sequence,
    absl::FunctionRef<Step(const at::Tensor& x, const State& state, int64_t index)> step);

}  // namespace tenter::detail
