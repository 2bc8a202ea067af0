#include "cells/fused/launch.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros.h>

#include <algorithm>

#include "cells/cpu/memory.h"
#include "cells/cpu/run.h"

namespace tenter::fused {
namespace {

using graph::Slots;
using graph::SlotSet;
using graph::Strided;

at::Tensor on_huge_pages(at::Tensor fresh) {
  cpu::prefer_huge_pages(fresh.data_ptr(), fresh.nbytes());
  return fresh;
}

// The memory of one call, by slot.
class SlotTable {
 public:
  SlotTable(const Slots& slots, at::TensorList arguments, size_t saved)
      : slots_(slots), x_(arguments[0]), views_(slots.saved(2 * static_cast<int>(saved))) {
    for (int slot = slots.input(); const at::Tensor& argument : arguments) bind(slot++, argument);
  }

  // The tensor must outlive the table.
  void bind(int slot, const at::Tensor& tensor) {
    const auto stride = [&](int64_t from_end) {
      return tensor.dim() >= from_end ? tensor.stride(-from_end) : 0;
    };
    // Sources are only read, and mutable_data_ptr() would unshare a copy-on-write tensor.
    views_[slot] = {const_cast<void*>(tensor.const_data_ptr()), stride(3), stride(2), stride(1)};
  }

  void bind_saved(int index, const at::Tensor& tensor) {
    bind(slots_.saved(2 * index), tensor);
    views_[slots_.saved((2 * index) + 1)] = from_step(views_[slots_.saved(2 * index)], 1);
  }

  void run(const cpu::Program& program, const std::vector<double>& scalars) const {
    run(program, scalars, views_, x_.size(0));
  }

  // Steps end - 1 down to begin.
  void run_reversed(const cpu::Program& program, const std::vector<double>& scalars, int64_t begin,
                    int64_t end) const {
    std::vector<Strided> reversed = views_;
    for (Strided& view : reversed) {
      view = from_step(view, end - 1);
      view.step = -view.step;
    }
    run(program, scalars, reversed, end - begin);
  }

 private:
  Strided from_step(Strided view, int64_t step) const {
    if (view.data != nullptr)
      view.data = static_cast<char*>(view.data) + (step * view.step * x_.element_size());
    return view;
  }

  void run(const cpu::Program& program, const std::vector<double>& scalars,
           const std::vector<Strided>& views, int64_t steps) const {
    const auto run_in_dtype = x_.scalar_type() == at::kFloat ? cpu::run<float> : cpu::run<double>;
    run_in_dtype(program,
                 {.steps = steps, .batch = x_.size(1), .slots = views, .scalars = scalars});
  }

  Slots slots_;
  at::Tensor x_;
  std::vector<Strided> views_;
};

// A backward program, and the steps that it serves.
struct Stretch {
  const CompiledStep::Backward* pass;
  int64_t steps;
};

// The last steps may lack gradients that the earlier ones get through the state. A zero can stand
// in for those only if it is merely added to other gradients: else it could meet an infinity, and
// make a NaN that a plain loop does not have. Where it cannot, one step runs on its own.
Stretch next_stretch(const Launch& launch, const SlotSet& given, int64_t steps_left) {
  CompiledStep& step = *launch.step;
  const CompiledStep::Backward& pass = step.backward(launch.wanted, given);
  SlotSet earlier = given;
  SlotSet either = given;
  for (int i = 0; i < step.slots().states; ++i) {
    const int last = Slots::last_state(i);
    earlier[last] = pass.arguments[step.slots().first_state(i)];
    either[last] = given[last] || earlier[last];
  }
  if (step.backward(launch.wanted, earlier).reached != pass.reached) return {&pass, 1};
  return {&step.backward(launch.wanted, either), steps_left};
}

}  // namespace

ForwardPass launch_forward(const Launch& launch, at::TensorList arguments) {
  CompiledStep& step = *launch.step;
  const CompiledStep::Forward& forward = step.forward(launch.wanted);
  const at::Tensor& x = arguments[0];
  const auto allocate = [&](at::IntArrayRef sizes) {
    return on_huge_pages(at::empty(sizes, x.options()));
  };

  ForwardPass pass;
  SlotTable table(step.slots(), arguments, forward.saved.size());
  pass.results.push_back(allocate({x.size(0), x.size(1), step.output_width()}));
  for (int i = 0; i < step.slots().states; ++i)
    pass.results.push_back(allocate(arguments[1 + i].sizes()));
  for (int slot = 0; const at::Tensor& result : pass.results) table.bind(slot++, result);

  for (int index = 0; const graph::SavedValue& value : forward.saved) {
    const at::Tensor saved =
        allocate({x.size(0) + 1, x.size(1), step.optimized()[value.node].width});
    if (value.state != graph::kNoNode) {
      saved[0].copy_(arguments[step.optimized()[value.state].index - step.slots().input()]);
    }
    table.bind_saved(index++, saved);
    pass.saved.push_back(saved);
  }
  table.run(forward.program, launch.scalars);
  return pass;
}

std::vector<at::Tensor> launch_backward(const Launch& launch, at::TensorList arguments,
                                        at::TensorList saved, at::TensorList gradients) {
  const Slots& slots = launch.step->slots();
  SlotTable table(slots, arguments, saved.size());
  for (int index = 0; const at::Tensor& tensor : saved) table.bind_saved(index++, tensor);

  const int64_t steps = arguments[0].size(0);
  std::vector<at::Tensor> incoming = gradients.vec();
  std::vector<at::Tensor> outgoing(arguments.size());
  for (int64_t end = steps; end > 0;) {
    SlotSet given;
    for (const at::Tensor& gradient : incoming) given.push_back(gradient.defined());
    const Stretch stretch = next_stretch(launch, given, end);

    for (int i = 0; i < slots.states; ++i) {
      const at::Tensor& state = arguments[1 + i];
      if (!given[Slots::last_state(i)])
        incoming[Slots::last_state(i)] = at::zeros(state.sizes(), state.options());
      outgoing[1 + i] = at::empty(state.sizes(), state.options());
    }
    for (int slot = 0; slot < slots.results(); ++slot) {
      if (incoming[slot].defined()) table.bind(slots.gradient(slot), incoming[slot]);
    }
    for (int slot = slots.input(); slot < slots.end_of_arguments(); ++slot) {
      at::Tensor& gradient = outgoing[slot - slots.input()];
      if (!gradient.defined() && stretch.pass->arguments[slot]) {
        gradient = on_huge_pages(at::empty_like(arguments[slot - slots.input()]));
        if (slot != slots.input() || stretch.steps < steps) gradient.zero_();
      }
      if (gradient.defined()) table.bind(slots.gradient(slot), gradient);
    }

    table.run_reversed(stretch.pass->program, launch.scalars, end - stretch.steps, end);
    end -= stretch.steps;
    for (int i = 0; i < slots.states; ++i) {
      if (!stretch.pass->arguments[slots.first_state(i)]) outgoing[1 + i].reset();
      incoming[Slots::last_state(i)] = outgoing[1 + i];
    }
  }
  return outgoing;
}

}  // namespace tenter::fused
