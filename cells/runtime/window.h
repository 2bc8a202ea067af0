// The memory of some steps of a call, or of all, and the passes that run on it.
#pragma once

#include "cells/loops/slot_tensors.h"
#include "cells/runtime/launch.h"

namespace tenter::runtime {

// On huge pages, if it is large and on the CPU.
at::Tensor allocate(const Launch& launch, at::IntArrayRef sizes, at::ScalarType dtype);
at::Tensor allocate_like(const at::Tensor& tensor);
// Of tensors that those two have made on one device.
void fill_with_zeros(at::TensorList allocated);
// A history for each value that a training pass over so many steps saves.
Tensors allocate_saved(const Launch& launch, int64_t steps);

class Window {
 public:
  Window(const Launch& launch, Steps steps, const Tensors& arguments, at::TensorList saved = {});

  Steps steps() const { return steps_; }
  // A tensor that has steps has those of the whole call.
  void bind(int slot, const at::Tensor& tensor);
  // As the constructor's `saved`, which may have room for more steps.
  void bind_histories(at::TensorList saved);
  // `part` counts from the window's first step.
  void run(const Pass& pass, Steps part);
  // Over all of it, in the call's direction. It also starts the history of each saved state.
  void run_forward(const Pass& pass);
  // As run_forward() and then run() of `backward` over all of it, but without histories. It does
  // nothing, and returns false, unless the back end can do without.
  bool run_round_trip(const Pass& forward, const Pass& backward);

 private:
  const Launch& launch_;
  Steps steps_;
  at::Tensor lengths_;
  Tensors saved_;
  SlotTensors slots_;
};

}  // namespace tenter::runtime
