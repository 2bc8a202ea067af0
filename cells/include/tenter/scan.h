// Runs a function over a sequence: as one fused kernel where it can, and else step by step.
//
//   auto [last, ys] = tenter::scan(
//       [&](const Tensors& state, const Tensors& x) -> tenter::Scanned {
//         Tensor m = decay * state[0] + x[0].unsqueeze(2) * x[1].unsqueeze(1);
//         return {{m}, {(x[2].unsqueeze(2) * m).sum(1)}};
//       },
//       {m0}, {k, v, q});
//
// Both ways give the values and gradients of a plain loop, to rounding. The step may capture
// weights and [batch, ...] tensors, and call modules. If one of those has a hook that is not
// traced, the call runs stepwise. A fused call runs the step only to record it, on tensors that
// hold no data, so the step must do the same each time and keep none of them. Any number of threads
// may call it.
#pragma once

#include <ATen/core/Tensor.h>
#include <tenter/export.h>
#include <tenter/fusion.h>
#include <tenter/running_rows.h>

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

namespace tenter {

using Tensors = std::vector<at::Tensor>;

// What a step returns, each [batch, ...]. From scan() it is the last state, and the outputs of all
// steps as [steps, batch, ...].
struct TENTER_API Scanned {
  Tensors state;
  Tensors outputs;
};

// The state keeps its shapes from step to step.
using ScanStep = std::function<Scanned(const Tensors& state, const Tensors& x)>;

struct TENTER_API ScanOptions {
  Fusion fusion = Fusion::kAuto;
  // Needed if there is no input.
  std::optional<int64_t> steps;
  // From the last step to the first. Each output stays at its input's step.
  bool reverse = false;
  // Inputs, outputs and resets begin with [batch, steps].
  bool batch_first = false;
  // As in SequenceOptions.
  at::Tensor lengths;
  at::Tensor resets;
  Tensors reset_to;
  // As in RecurrentOptions.
  int32_t segment_steps = 0;
  Schedule schedule = Schedule::kAuto;
};

// `state` is [batch, ...] and `inputs` are [steps, batch, ...], each of any rank and dtype.
TENTER_API Scanned scan(const ScanStep& step, const Tensors& state, const Tensors& inputs,
                        const ScanOptions& options = {});

// What the same call of scan() would do now. Runs no ordinary hook.
TENTER_API Plan explain(const ScanStep& step, const Tensors& state, const Tensors& inputs,
                        const ScanOptions& options = {});

}  // namespace tenter
