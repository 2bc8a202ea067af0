#include "cells/cuda/timing.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <chrono>

#include "cells/cuda/made_up_call.h"
#include "cells/cuda/runner.h"

namespace tenter::cuda {

double measure_seconds(const Executable& executable, const Loaded& loaded, const Target& target,
                       at::Device device, std::span<const at::ScalarType> dtypes,
                       std::span<const double> scalars, int64_t batch) {
  constexpr int64_t kTimedSteps = 32;
  constexpr int kRuns = 3;  // The first warms the caches.
  SlotTensors slots{make_up_call(executable.graph(), dtypes, {kTimedSteps, batch, 0.1, 0.9}), batch,
                    device};
  for (at::Tensor& tensor : slots.tensors) {
    if (tensor.defined()) tensor = tensor.to(device);
  }
  // The host's clock, because the time to launch counts too.
  const auto when_idle = [&] {
    at::zeros({1}, device).cpu();
    return std::chrono::steady_clock::now();
  };
  auto best = std::chrono::duration<double>::max();
  for (int run = 0; run < kRuns; ++run) {
    const auto start = when_idle();
    run_loaded(executable.program(), loaded, loaded.launch(batch), target, slots, scalars,
               {0, kTimedSteps});
    best = std::min<decltype(best)>(best, when_idle() - start);
  }
  return best.count();
}

}  // namespace tenter::cuda
