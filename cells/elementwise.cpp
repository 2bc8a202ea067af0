#include "cells/elementwise.h"

#include <ATen/ATen.h>

namespace tenter {

at::Tensor apply_elementwise(graph::Op op, const at::Tensor& a, const at::Tensor& b,
                             const at::Tensor& c) {
  // NOLINTBEGIN(bugprone-branch-clone)
  switch (op) {
#define TENTER_OP(Name, arity, aten_name, aten, ...) \
  case graph::Op::k##Name:                           \
    return (aten).to(a.scalar_type());
#include "cells/graph/ops.def"
    default:
      TORCH_INTERNAL_ASSERT(false, "not element-wise: ", static_cast<int>(op));
  }
  // NOLINTEND(bugprone-branch-clone)
}

}  // namespace tenter
