#include "cells/runtime/launch.h"

#include <ATen/OpMathType.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>

#include "cells/cpu/memory.h"
#include "cells/cpu/run.h"
#include "cells/cuda/run.h"
#include "cells/passes/tiny_numbers.h"
#include "cells/runtime/padding.h"

namespace tenter::runtime {
namespace {

using ir::Slots;
using passes::SlotSet;

at::Tensor on_huge_pages(at::Tensor fresh) {
  if (fresh.is_cpu()) cpu::prefer_huge_pages(fresh.data_ptr(), fresh.nbytes());
  return fresh;
}

// The memory of one call, by slot.
class SlotTable {
 public:
  SlotTable(const Launch& launch, at::TensorList arguments, at::TensorList saved)
      : launch_(launch),
        dtype_(arguments[0].scalar_type()),
        table_{.batch = arguments[0].size(1), .device = arguments[0].device()} {
    const Slots& slots = launch.step->slots();
    const int64_t steps = arguments[0].size(0);
    table_.tensors.resize(slots.saved(0));
    std::ranges::copy(arguments, table_.tensors.begin() + slots.input());
    if (launch.gpu && launch.lengths.defined()) {
      bind(slots.valid(), detail::valid_steps(launch.lengths, steps).to(dtype_));
    }
    for (const at::Tensor& history : saved) {
      table_.tensors.push_back(history.narrow(0, launch.reverse ? 1 : 0, steps));
      table_.tensors.push_back(history.narrow(0, launch.reverse ? 0 : 1, steps));
    }
  }

  void bind(int slot, const at::Tensor& tensor) { table_.tensors[slot] = tensor; }

  void run(const Pass& pass, Steps steps) const {
    const at::Tensor& lengths = launch_.lengths;
    if (launch_.gpu) {
      return cuda::run(pass.on_gpu(lengths.defined()), *launch_.gpu, table_, launch_.scalars,
                       steps);
    }
    std::vector<loops::Strided> views;
    views.reserve(table_.tensors.size());
    for (const at::Tensor& tensor : table_.tensors) views.push_back(strided(tensor, steps));
    cpu::Arguments arguments{
        .steps = steps.count(), .batch = table_.batch, .slots = views, .scalars = launch_.scalars};
    arguments.flush_denormals = !passes::can_tell_tiny_from_zero(launch_.step->recorded(),
                                                                launch_.scalars, launch_.trains());
    if (lengths.defined()) {
      arguments.lengths = std::span(lengths.const_data_ptr<int64_t>(), lengths.numel());
      arguments.padding_first = steps.reverse;
    }
    (dtype_ == at::kFloat ? cpu::run<float> : cpu::run<double>)(pass.on_cpu(), arguments);
  }

 private:
  const Launch& launch_;
  at::ScalarType dtype_;
  SlotTensors table_;
};

// Puts the first state where each row's first step looks for the state before it.
void start_history(const Launch& launch, const at::Tensor& history, const at::Tensor& state) {
  if (launch.reverse && launch.lengths.defined()) {
    history.scatter_(0, launch.lengths.view({1, -1, 1}).expand({1, -1, history.size(2)}),
                     state.to(history.scalar_type()).unsqueeze(0));
  } else {
    history.select(0, launch.reverse ? -1 : 0).copy_(state);
  }
}

// A backward pass, and the steps that it serves.
struct Stretch {
  const CompiledStep::Backward* backward;
  int64_t steps;
};

const CompiledStep::Backward& backward_of(const Launch& launch, const SlotSet& given) {
  return launch.step->backward(launch.wanted, given, launch.rows_end_apart);
}

// The last steps may lack gradients that the earlier ones get through the state. A zero can stand
// in for those only if it is merely added to other gradients: else it could meet an infinity, and
// make a NaN that a plain loop does not have. Where it cannot, one step runs on its own. With
// lengths, any step may be a row's last, and the pass itself keeps such zeros zero.
Stretch next_stretch(const Launch& launch, SlotSet given, int64_t steps_left) {
  const Slots& slots = launch.step->slots();
  const auto passed_on = [&](const SlotSet& from, bool keep) {
    const SlotSet& arguments = backward_of(launch, from).arguments;
    SlotSet to = from;
    for (int i = 0; i < slots.states; ++i) {
      const int last = Slots::last_state(i);
      to[last] = arguments[slots.first_state(i)] || (keep && from[last]);
    }
    return to;
  };
  if (launch.lengths.defined()) {
    for (int i = 0; i < slots.states; ++i) given = passed_on(given, true);
    return {&backward_of(launch, given), steps_left};
  }
  const CompiledStep::Backward& last = backward_of(launch, given);
  if (backward_of(launch, passed_on(given, false)).reached != last.reached) return {&last, 1};
  return {&backward_of(launch, passed_on(given, true)), steps_left};
}

}  // namespace

bool Launch::is_differentiable(int slot, int64_t steps) const {
  // A row without steps keeps its first state.
  const bool may_be_first = slot != Slots::output() && (steps == 0 || lengths.defined());
  if (may_be_first && wanted[step->slots().input() + slot]) return true;
  return (steps > 0 || slot == Slots::output()) && step->forward(wanted).active_results[slot];
}

std::vector<cuda::Executable*> likely_gpu_passes(const Launch& launch) {
  CompiledStep& step = *launch.step;
  const bool padded = launch.lengths.defined();
  std::vector passes{&step.forward(launch.wanted).pass.on_gpu(padded)};
  if (launch.trains()) {
    const SlotSet every_result(step.slots().results(), true);
    passes.push_back(&backward_of(launch, every_result).pass.on_gpu(padded));
  }
  return passes;
}

void prepare_gpu(const Launch& launch, at::TensorList arguments) {
  const Slots& slots = launch.step->slots();
  const at::Tensor& x = arguments[0];
  const auto saved = static_cast<int>(launch.step->forward(launch.wanted).saved.size());
  // Noise and saved values have full precision.
  std::vector dtypes(slots.saved(2 * saved), at::toOpMathType(x.scalar_type()));
  std::ranges::copy(launch.result_dtypes, dtypes.begin());
  for (int slot = slots.input(); const at::Tensor& argument : arguments) {
    if (argument.defined()) dtypes[slot] = argument.scalar_type();
    ++slot;
  }
  std::copy_n(dtypes.begin(), slots.end_of_arguments(), dtypes.begin() + slots.gradient(0));
  dtypes[slots.valid()] = x.scalar_type();
  for (cuda::Executable* pass : likely_gpu_passes(launch)) {
    cuda::prepare(*pass, *launch.gpu, x.device(), dtypes, launch.scalars);
  }
}

ForwardPass launch_forward(const Launch& launch, at::TensorList arguments) {
  CompiledStep& step = *launch.step;
  const CompiledStep::Forward& forward = step.forward(launch.wanted);
  const at::Tensor& x = arguments[0];
  const int64_t steps = x.size(0);
  const auto allocate = [&](at::IntArrayRef sizes, at::ScalarType dtype) {
    return on_huge_pages(at::empty(sizes, x.options().dtype(dtype)));
  };

  ForwardPass pass;
  pass.results.push_back(
      allocate({steps, x.size(1), step.output_width()}, launch.result_dtypes[0]));
  for (int i = 1; i < step.slots().results(); ++i) {
    pass.results.push_back(allocate(arguments[i].sizes(), launch.result_dtypes[i]));
    if (steps == 0) pass.results.back().copy_(arguments[i]);
  }
  for (const passes::SavedValue& value : forward.saved) {
    pass.saved.push_back(allocate({steps + 1, x.size(1), step.optimized()[value.node].width},
                                  at::toOpMathType(x.scalar_type())));
  }

  SlotTable table(launch, arguments, pass.saved);
  for (int slot = 0; const at::Tensor& result : pass.results) table.bind(slot++, result);
  table.run(forward.pass, {0, steps, launch.reverse});
  for (size_t i = 0; i < forward.saved.size(); ++i) {
    const ir::NodeId state = forward.saved[i].state;
    if (state == ir::kNoNode) continue;
    start_history(launch, pass.saved[i],
                  arguments[step.optimized()[state].index - step.slots().input()]);
  }
  return pass;
}

std::vector<at::Tensor> launch_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList saved, at::TensorList gradients) {
  const Slots& slots = launch.step->slots();
  SlotTable table(launch, arguments, saved);
  const Steps all{0, arguments[0].size(0), !launch.reverse};
  std::vector<at::Tensor> incoming = gradients.vec();
  std::vector<at::Tensor> outgoing(arguments.size());
  std::copy(incoming.begin() + 1, incoming.end(), outgoing.begin() + 1);
  if (all.count() == 0 && gradients[0].defined()) {
    SlotSet only_output(slots.results());
    only_output[Slots::output()] = true;
    const SlotSet& reached = backward_of(launch, only_output).arguments;
    for (size_t i = 0; i < arguments.size(); ++i) {
      if (!outgoing[i].defined() && reached[slots.input() + i])
        outgoing[i] = at::zeros_like(arguments[i]);
    }
  }

  for (int64_t done = 0; done < all.count();) {
    SlotSet given;
    for (const at::Tensor& gradient : incoming) given.push_back(gradient.defined());
    const auto [backward, steps] = next_stretch(launch, given, all.count() - done);

    for (int i = 1; i < slots.results(); ++i) {
      const at::Tensor& state = arguments[i];
      if (!given[i]) incoming[i] = state.new_zeros(state.sizes(), launch.result_dtypes[i]);
      outgoing[i] = at::empty(state.sizes(), state.options());
    }
    for (int slot = 0; slot < slots.results(); ++slot) {
      table.bind(slots.gradient(slot), incoming[slot]);
    }
    for (int slot = slots.input(); slot < slots.end_of_arguments(); ++slot) {
      at::Tensor& gradient = outgoing[slot - slots.input()];
      if (!gradient.defined() && backward->arguments[slot]) {
        gradient = on_huge_pages(at::empty_like(arguments[slot - slots.input()]));
        if (slot != slots.input() || steps < all.count()) gradient.zero_();
      }
      table.bind(slots.gradient(slot), gradient);
    }

    table.run(backward->pass, all.part(done, steps));
    done += steps;
    for (int i = 1; i < slots.results(); ++i) {
      const bool passes_through = given[i] && launch.lengths.defined();  // In a row of length 0.
      if (!backward->arguments[slots.input() + i] && !passes_through) outgoing[i].reset();
      incoming[i] = outgoing[i];
    }
  }
  return outgoing;
}

}  // namespace tenter::runtime
