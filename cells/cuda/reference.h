// A pass's graph replayed through ATen, on the CPU and in float64, with a bound on how far from
// each number a right kernel may land.
//
// One tolerance for all numbers would either miss faults in 16 bits, or take a cell that amplifies
// rounding for a fault. So each operation passes on the bounds of its inputs and adds its own.
#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <span>

#include "cells/cuda/variant.h"
#include "cells/ir/graph.h"

namespace tenter::cuda {

struct Bounded {
  at::Tensor value;
  // NaN where there is no telling: after a tie that rounding could break either way, an overflow,
  // or a division by what may be zero.
  at::Tensor error;
};

// `slots` holds the sources, and for each sink a tensor of the right shape and dtype. Returns what
// the sinks get, by slot. Those that add start from zero.
std::map<int, Bounded> replay_with_bounds(const ir::Graph& graph,
                                          std::span<const at::Tensor> slots,
                                          std::span<const double> scalars, int64_t steps,
                                          int64_t batch, Format product);

}  // namespace tenter::cuda
