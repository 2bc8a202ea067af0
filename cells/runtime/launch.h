// Runs a compiled step on tensors, outside autograd. Each list of tensors here is by slot.
#pragma once

#include <ATen/OpMathType.h>
#include <tenter/scan.h>

#include <algorithm>
#include <optional>
#include <vector>

#include "cells/cuda/target.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

// What a call needs besides its arguments.
struct Launch {
  std::shared_ptr<CompiledStep> step;
  std::vector<double> scalars;
  SlotSet wanted;
  at::ScalarType dtype{};              // Of the products.
  std::vector<at::ScalarType> dtypes;  // Of each port.
  std::optional<cuda::Target> gpu;
  // As in record::Sequence.
  int64_t steps = 0;
  int64_t batch = 0;
  at::Device device = at::kCPU;
  at::Tensor lengths;
  bool reverse = false;
  bool rows_end_apart = false;
  // Training saves the state every so many steps, and recomputes between. 0 saves at each step.
  int64_t segment_steps = 0;
  bool must_fuse = false;  // Fusion::kRequired
  at::Float32Op tf32_setting = at::Float32Op::MATMUL;

  const ir::Signature& signature() const { return step->signature(); }
  at::ScalarType real_dtype() const { return at::toOpMathType(dtype); }
  bool trains() const { return std::ranges::find(wanted, true) != wanted.end(); }
  bool has_segments() const { return segment_steps > 0 && segment_steps < steps; }
  // Whether a result requires a gradient.
  bool is_differentiable(int slot) const;
  // The passes that the call is likely to run: forward, and if it trains, backward from all
  // results.
  std::vector<const Pass*> likely_passes() const;
};

struct ForwardPass {
  Tensors results;
  Tensors saved;  // In an order that only launch_backward() needs to know.
};

// On a GPU, these two throw cuda::Unavailable. This one throws as throw_faults() does.
ForwardPass launch_forward(const Launch& launch, const Tensors& arguments);

// A gradient for each argument from one for each result. Any of them may be undefined.
Tensors launch_backward(const Launch& launch, const Tensors& arguments, at::TensorList saved,
                        const Tensors& gradients);

}  // namespace tenter::runtime
