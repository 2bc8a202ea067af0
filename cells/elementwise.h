// The element-wise operations of graph/ops.def, as ATen computes them.
#pragma once

#include <ATen/core/Tensor.h>

#include "cells/graph/graph.h"

namespace tenter {

// The operands beyond the operation's arity are not looked at. The result has the dtype of `a`.
at::Tensor apply_elementwise(graph::Op op, const at::Tensor& a, const at::Tensor& b,
                             const at::Tensor& c);

}  // namespace tenter
