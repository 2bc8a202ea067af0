// Numbers in float64, each with a bound on how far from it a right kernel may land.
//
// One tolerance for all numbers would either miss faults in 16 bits, or take a cell that amplifies
// rounding for a fault. So each operation passes on the bounds of its inputs and adds its own.
#pragma once

#include <ATen/core/Tensor.h>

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

// Its errors take no memory.
Bounded exact(const at::Tensor& value);

// For a linear function without negative coefficients, such as a view or a sum.
Bounded transform(const Bounded& x, const auto& function) {
  return {function(x.value), function(x.error)};
}

// As stored in `format`. Infinities, and whole numbers that are exact and fit, stay as they are.
Bounded rounded(const Bounded& x, Format format);

// The rest take and give [rows, width].

Bounded times_weight(const Bounded& rows, const at::Tensor& weight, Format format);
// transpose(left) * right.
Bounded outer_sum(const Bounded& left, const Bounded& right, Format format);

Bounded elementwise(ir::Op op, std::span<const Bounded> inputs, Format format);
// As ir::evaluate(). Only the source of a view or a gather may have another dtype than float64.
Bounded evaluate_bounded(const ir::Node& node, std::span<const Bounded> inputs, Format format);

// Where a number is in a line along the axis whose largest number is beyond doubt.
at::Tensor has_clear_maximum(const Bounded& x, ir::Along along);
// Where an index could name either of two places.
at::Tensor is_unclear_index(const Bounded& index, int64_t length);

}  // namespace tenter::cuda
