#include "cells/layers/stream_hooks.h"

#include <tenter/recurrent.h>

#include <algorithm>

#include "cells/layers/recurrences.h"
#include "cells/record/recording.h"

namespace tenter::detail {

void check_hooks_leave_layer_alone(Hookable& layer, const record::Sequence& step,
                                   bool batch_first) {
  bool is_changed = false;
  const auto expect_same = [&](const at::Tensor& x, const State& state, const at::Tensor& before,
                               const Tensors& state_before) {
    is_changed |=
        !x.is_same(before) || !std::ranges::equal(state, state_before, &at::Tensor::is_same);
  };
  // On symbols, so that a hook can neither write to them nor choose by their data.
  const ScanStep call_layer = [&](const Tensors& state, const Tensors& x) -> Scanned {
    const at::Tensor input = x[0].unsqueeze(batch_first ? 1 : 0);
    const at::Tensor output = x[1].unsqueeze(batch_first ? 1 : 0);
    const auto body = [&](const at::Tensor& given, const State& first, const SequenceOptions&) {
      expect_same(given, first, input, state);
      return RecurrentImpl::Result(output, State(state));
    };
    const State first(state);
    const SequenceOptions extra;
    const auto [y, last] = dispatch<RecurrentImpl::Result>(layer, body, input, first, extra);
    expect_same(y, last, output, state);
    return {state, {}};
  };
  FunctionRecurrence recurrence(call_layer, Observers::kHidden);
  const record::Recording recording = record_step(recurrence, step, {});
  TORCH_CHECK(
      !is_changed && !recording.obstacle && recording.taps.empty(),
      "tenter: a stream runs only the hooks inside a cell, but one acts on the whole call of ",
      layer.name(), ". Move it to the cell, or do its work on the stream's blocks.");
}

}  // namespace tenter::detail
