// Tensors for every slot of a pass, drawn without touching the user's generators.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>
#include <vector>

#include "cells/ir/graph.h"

namespace tenter::cuda {

struct MadeUpShape {
  int64_t steps, batch;
  double low, high;  // The range of the numbers. Those of a weight are then scaled to its depth.
};

// By slot, on the CPU. Masks hold 0 and 1, and indices whole numbers in and just outside their
// range. A sink that adds starts at zero, and any other as NaN. A table that is only added to is
// cut short.
std::vector<at::Tensor> make_up_call(const ir::Graph& graph, std::span<const at::ScalarType> dtypes,
                                     const MadeUpShape& shape);

}  // namespace tenter::cuda
