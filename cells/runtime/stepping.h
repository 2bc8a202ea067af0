// The loop over a sequence's steps, for everything that runs them one by one through ATen.
#pragma once

#include <absl/functional/function_ref.h>

#include "cells/record/sequence.h"

namespace tenter::runtime {

using IndexedStep =
    absl::FunctionRef<Scanned(const Tensors& state, const Tensors& x, int64_t index)>;

// Calls `step` on the whole batch, with the state after any reset. A row that is not running
// repeats a step of its own, and what it gives is dropped. If no row has any step, there is one
// call with `index` 0 and zeros for data, to learn the shapes of the outputs.
Scanned step_through(const record::Sequence& sequence, IndexedStep step);

}  // namespace tenter::runtime
