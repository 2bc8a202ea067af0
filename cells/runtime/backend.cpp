#include "cells/runtime/backend.h"

#include <algorithm>

#include "cells/cpu/round_trip.h"
#include "cells/cpu/run.h"
#include "cells/cuda/run.h"
#include "cells/cuda/source.h"
#include "cells/passes/tiny_numbers.h"
#include "cells/runtime/padding.h"

namespace tenter::runtime {
namespace {

// The weights that the graph sees transposed, and their gradients.
void for_each_transposed(const ir::Signature& signature, const auto& visit) {
  for (int slot = 0; slot < signature.size(); ++slot) {
    if (!signature[slot].transposed) continue;
    visit(slot);
    visit(signature.gradient(slot));
  }
}

std::vector<loops::Strided> views_of(const Launch& launch, const SlotTensors& slots, Steps steps) {
  std::vector<loops::Strided> views;
  views.reserve(slots.tensors.size());
  for (const at::Tensor& tensor : slots.tensors) views.push_back(strided(tensor, steps));
  for_each_transposed(launch.signature(),
                      [&](int slot) { std::swap(views[slot].row, views[slot].column); });
  return views;
}

cpu::Arguments cpu_arguments(const Launch& launch, std::span<const loops::Strided> views,
                             Steps steps) {
  return {.steps = steps.count(),
          .batch = launch.batch,
          .slots = views,
          .scalars = launch.scalars,
          .flush_denormals = !passes::can_tell_tiny_from_zero(launch.step->recorded(),
                                                              launch.scalars, launch.trains())};
}

std::vector<cpu::History> histories_of(const Launch& launch) {
  const ir::Graph& graph = launch.step->optimized();
  std::vector<cpu::History> histories;
  for (int i = 0; const passes::SavedValue& value : launch.step->forward(launch.wanted).saved) {
    histories.push_back(
        {launch.signature().saved_before(i), launch.signature().saved(i), graph[value.node].width});
    if (value.state != ir::kNoNode) histories.back().first_state = graph[value.state].index;
    ++i;
  }
  return histories;
}

class CpuBackend final : public Backend {
 public:
  void prepare(const Launch& /*launch*/, const Pass& /*pass*/) const override {}

  void run(const Launch& launch, const Pass& pass, const SlotTensors& slots, Steps steps,
           const at::Tensor& lengths) const override {
    const std::vector<loops::Strided> views = views_of(launch, slots, steps);
    cpu::Arguments arguments = cpu_arguments(launch, views, steps);
    std::vector<int64_t> running_steps;
    if (lengths.defined()) {
      for (const int64_t length : std::span(lengths.const_data_ptr<int64_t>(), lengths.numel()))
        running_steps.push_back(std::clamp(length, steps.begin, steps.end) - steps.begin);
      arguments.lengths = running_steps;
      arguments.padding_first = steps.reverse;
    }
    const auto program = pass.on_cpu().find(arguments, c10::elementSize(launch.dtype));
    (launch.dtype == at::kFloat ? cpu::run<float> : cpu::run<double>)(*program, arguments);
  }

  bool run_round_trip(const Launch& launch, const Pass& forward, const Pass& backward,
                      const SlotTensors& slots, Steps steps) const override {
    const std::vector<loops::Strided> views_there = views_of(launch, slots, steps);
    const std::vector<loops::Strided> views_back =
        views_of(launch, slots, {steps.begin, steps.end, !steps.reverse});
    const cpu::Arguments there = cpu_arguments(launch, views_there, steps);
    const cpu::Arguments back = cpu_arguments(launch, views_back, steps);
    const auto bytes = static_cast<int>(c10::elementSize(launch.dtype));
    const auto run =
        launch.dtype == at::kFloat ? cpu::run_round_trip<float> : cpu::run_round_trip<double>;
    return run({*forward.on_cpu().find(there, bytes), there},
               {*backward.on_cpu().find(back, bytes), back}, histories_of(launch));
  }

  std::string code(const Launch& /*launch*/, const Pass& pass) const override {
    return cpu::code_of(pass.graph());
  }
};

class CudaBackend final : public Backend {
 public:
  void prepare(const Launch& launch, const Pass& pass) const override { load(launch, pass); }

  void run(const Launch& launch, const Pass& pass, const SlotTensors& slots, Steps steps,
           const at::Tensor& lengths) const override {
    SlotTensors own = slots;
    for_each_transposed(launch.signature(), [&](int slot) {
      if (own.tensors[slot].defined()) own.tensors[slot] = own.tensors[slot].t();
    });
    if (lengths.defined()) {
      own.tensors[launch.signature().valid()] = valid_steps(lengths, steps.end).to(launch.dtype);
    }
    cuda::run(pass.on_gpu(lengths.defined()), *launch.gpu, own, launch.scalars, steps);
  }

  std::string code(const Launch& launch, const Pass& pass) const override {
    return cuda::generate_source(pass.on_gpu(launch.lengths.defined()).program(),
                                 load(launch, pass)->variant, launch.gpu->device->properties());
  }

 private:
  static std::shared_ptr<const cuda::Loaded> load(const Launch& launch, const Pass& pass) {
    const ir::Signature& signature = launch.signature();
    const auto saved = static_cast<int>(launch.step->forward(launch.wanted).saved.size());
    // Saved values have full precision.
    std::vector dtypes(signature.slot_count(saved), launch.real_dtype());
    std::ranges::copy(launch.dtypes, dtypes.begin());
    std::ranges::copy(launch.dtypes, dtypes.begin() + signature.gradient(0));
    dtypes[signature.valid()] = launch.dtype;
    return cuda::prepare(pass.on_gpu(launch.lengths.defined()), *launch.gpu, launch.device, dtypes,
                         launch.scalars);
  }
};

}  // namespace

const Backend& backend_of(const Launch& launch) {
  static const auto* const on_cpu = new CpuBackend;
  static const auto* const on_gpu = new CudaBackend;
  if (launch.gpu) return *on_gpu;
  return *on_cpu;
}

}  // namespace tenter::runtime
