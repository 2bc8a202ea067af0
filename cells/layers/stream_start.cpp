#include "cells/layers/stream_start.h"

#include <ATen/ops/zeros.h>

#include <set>

#include "cells/layers/recurrences.h"
#include "cells/record/recording.h"
#include "cells/runtime/streamed_step.h"

namespace tenter::detail {
namespace {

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
    if (fit.obstacle && fit.obstacle->expected) runtime::check_streamable(recurrence, fit.obstacle);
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

}  // namespace

CellSequence first_step(Cell& cell, const StreamOptions& options, at::ScalarType dtype) {
  CellSequence first =
      check_sequence(cell, {}, at::zeros({1, options.batch, options.features}, dtype),
                     options.state, {.constants = options.constants});
  if (options.features == 0) {
    first.sequence.inputs[0] = at::zeros({1, options.batch, only_input_width(cell, first)}, dtype);
  }
  for (at::Tensor& tensor : first.sequence.state) tensor = runtime::snapshot(tensor);
  return first;
}

}  // namespace tenter::detail
