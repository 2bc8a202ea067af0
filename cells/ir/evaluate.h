// The nodes of a graph as ATen computes them. It is the one file of this folder that needs
// LibTorch.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "cells/ir/graph.h"

namespace tenter::ir {

// The operands beyond the operation's arity are not looked at. The result has the dtype of `a`.
at::Tensor apply_elementwise(Op op, const at::Tensor& a, const at::Tensor& b, const at::Tensor& c);

// Any node but a source, a sink, a product or kCustom, on [batch, width] tensors. Autograd can
// differentiate the result.
at::Tensor evaluate(const Node& node, std::span<const at::Tensor> inputs);

}  // namespace tenter::ir
