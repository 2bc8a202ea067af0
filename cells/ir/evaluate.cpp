#include "cells/ir/evaluate.h"

#include <ATen/ATen.h>

namespace tenter::ir {
namespace {

at::Tensor viewed(const at::Tensor& rows, const IndexMap& map) {
  if (map.is_slice()) return rows.narrow(1, map.offset(), map.width());
  if (map.is_broadcast()) return rows.narrow(1, map.offset(), 1).expand({-1, map.width()});
  at::Tensor columns = at::full({}, map.offset(), rows.options().dtype(at::kLong));
  for (const Axis& axis : map.axes()) {
    columns = columns.unsqueeze(-1) + at::arange(axis.size, columns.options()) * axis.stride;
  }
  return rows.index_select(1, columns.flatten());
}

// As [batch, outer, length, inner].
at::Tensor unfolded(const at::Tensor& rows, Along along) {
  return rows.unflatten(1, {-1, along.length, along.inner});
}

// As [batch, outer, picks, inner].
at::Tensor positions(const at::Tensor& index, Along along, int outer) {
  const at::Tensor whole = index.detach().nan_to_num(0).clamp(0, along.length - 1).to(at::kLong);
  return whole.unflatten(1, {outer, -1, 1}).expand({-1, -1, -1, along.inner});
}

at::Tensor cumulated(const at::Tensor& terms, const at::Tensor& factors) {
  std::vector<at::Tensor> sums = terms.unbind(2);
  const std::vector<at::Tensor> each = factors.unbind(2);
  for (size_t i = 1; i < sums.size(); ++i) sums[i] = each[i] * sums[i - 1] + sums[i];
  return at::stack(sums, 2);
}

}  // namespace

at::Tensor apply_elementwise(Op op, const at::Tensor& a, const at::Tensor& b, const at::Tensor& c) {
  // NOLINTBEGIN(bugprone-branch-clone)
  switch (op) {
#define TENTER_OP(Name, arity, traits, aten_name, aten, ...) \
  case Op::k##Name:                                          \
    return (aten).to(a.scalar_type());
#include "cells/ir/ops.def"
    default:
      TORCH_INTERNAL_ASSERT(false, "not element-wise: ", info(op).name);
  }
  // NOLINTEND(bugprone-branch-clone)
}

at::Tensor evaluate(const Node& node, std::span<const at::Tensor> inputs) {
  const at::Tensor& first = inputs[0];
  const Along along = node.along;
  switch (node.op) {
    case Op::kView:
      return viewed(first, node.map);
    case Op::kCat: {
      std::vector<at::Tensor> pieces;
      for (const at::Tensor& piece : inputs) pieces.push_back(piece.unflatten(1, {node.index, -1}));
      return at::cat(pieces, 2).flatten(1);
    }
    case Op::kSum:
      return unfolded(first, along).sum(2).flatten(1);
    case Op::kMax:
      return unfolded(first, along).amax(2).flatten(1);
    case Op::kCumulate:
      return cumulated(unfolded(first, along), unfolded(inputs[1], along)).flatten(1);
    case Op::kGather: {
      const at::Tensor source = unfolded(first, along);
      return source.gather(2, positions(inputs[1], along, source.size(1))).flatten(1);
    }
    case Op::kScatter: {
      const at::Tensor index = positions(inputs[1], along, along.outer(node.width));
      const at::Tensor zeros = unfolded(first.new_zeros({first.size(0), node.width}), along);
      return zeros.scatter_add(2, index, first.reshape(index.sizes())).flatten(1);
    }
    case Op::kDetach:
      return first.detach();
    default:
      return apply_elementwise(node.op, first, inputs[inputs.size() > 1 ? 1 : 0], inputs.back());
  }
}

}  // namespace tenter::ir
