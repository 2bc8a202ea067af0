#include "cells/runtime/backend.h"

#include <algorithm>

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

class CpuBackend final : public Backend {
 public:
  void prepare(const Launch& /*launch*/, const Pass& /*pass*/) const override {}

  void run(const Launch& launch, const Pass& pass, const SlotTensors& slots, Steps steps,
           const at::Tensor& lengths) const override {
    std::vector<loops::Strided> views;
    views.reserve(slots.tensors.size());
    for (const at::Tensor& tensor : slots.tensors) views.push_back(strided(tensor, steps));
    for_each_transposed(launch.signature(),
                        [&](int slot) { std::swap(views[slot].row, views[slot].column); });
    cpu::Arguments arguments{
        .steps = steps.count(), .batch = slots.batch, .slots = views, .scalars = launch.scalars};
    arguments.flush_denormals =
        !passes::can_tell_tiny_from_zero(launch.step->recorded(), launch.scalars, launch.trains());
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
