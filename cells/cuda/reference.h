// What a pass should give: its graph computed by ATen, on the CPU and with error bounds.
#pragma once

#include <map>
#include <span>

#include "cells/cuda/bounds.h"

namespace tenter::cuda {

// `slots` holds the sources, and for each sink a tensor of the right shape and dtype. Returns what
// the sinks get, by slot. Those that add start from zero.
std::map<int, Bounded> compute_reference(const ir::Graph& graph, std::span<const at::Tensor> slots,
                                         std::span<const double> scalars, int64_t steps,
                                         int64_t batch, Format product);

}  // namespace tenter::cuda
