// Rules for operators that select and arrange columns.
#include <ATen/InferSize.h>
#include <ATen/ops/full.h>

#include <algorithm>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;

int64_t width_of(const at::Tensor& symbol) { return symbol.dim() == 2 ? symbol.size(1) : 1; }

// All that a view may do to a symbol's shape is to add or drop a width axis of size 1.
at::Tensor view_as(OperatorCall& call, at::IntArrayRef sizes) {
  const at::Tensor& self = call.self();
  const int64_t width = width_of(self);
  const bool keeps_rows = !sizes.empty() && sizes.size() <= 2 && sizes[0] == self.size(0) &&
                          (sizes.size() == 2 ? sizes[1] : 1) == width;
  if (!keeps_rows) call.refuse(c10::str("from shape ", self.sizes(), " to ", sizes));
  return call.tracer().narrow(self, 0, width, std::ssize(sizes));
}

IValue slice(OperatorCall& call) {
  const at::Tensor& self = call.self();
  const int64_t dim = at::maybe_wrap_dim(call["dim"].toInt(), self.dim());
  const int64_t size = self.size(dim);
  const auto position = [&](const char* name, int64_t otherwise) {
    const int64_t index = call[name].toOptional<int64_t>().value_or(otherwise);
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  };
  const int64_t start = position("start", 0);
  const int64_t end = position("end", size);
  if (call["step"].toInt() != 1) call.refuse("with a step");
  if (start == 0 && end == size) return view_as(call, self.sizes());
  call.require_width_axis(self, dim);
  return call.tracer().narrow(self, start, end - start);
}

IValue select(OperatorCall& call) {
  const at::Tensor& self = call.self();
  call.require_width_axis(self, call["dim"].toInt());
  const int64_t index = call["index"].toInt();
  if (index < -self.size(1) || index >= self.size(1)) call.refuse("with an index out of range");
  return call.tracer().narrow(self, index < 0 ? index + self.size(1) : index, 1, /*rank=*/1);
}

IValue split(OperatorCall& call) {
  const at::Tensor& self = call.self();
  call.require_width_axis(self, call["dim"].toInt());
  const IValue& sizes = call.arguments()[1];
  std::vector<int64_t> widths;
  if (sizes.isIntList()) {
    widths = sizes.toIntVector();
  } else {
    for (int64_t left = self.size(1); left > 0 && sizes.toInt() > 0; left -= sizes.toInt()) {
      widths.push_back(std::min(left, sizes.toInt()));
    }
  }
  if (c10::sum_integers(widths) != self.size(1)) call.refuse("with sizes that do not add up");
  std::vector<at::Tensor> pieces;
  for (int64_t first = 0; const int64_t width : widths) {
    pieces.push_back(call.tracer().narrow(self, first, width));
    first += width;
  }
  return pieces;
}

IValue cat(OperatorCall& call) {
  Tracer& tracer = call.tracer();
  std::vector<ir::Expr> pieces;
  int64_t width = 0;
  at::ScalarType dtype = at::kBool;
  for (const at::Tensor& piece : call["tensors"].toTensorVector()) {
    call.require_width_axis(piece, call["dim"].toInt());
    if (piece.size(0) != tracer.batch()) call.refuse("with pieces of different heights");
    if (!tracer.holds(piece.scalar_type())) call.refuse("in mixed dtypes");
    dtype = c10::promoteTypes(dtype, piece.scalar_type());
    width += piece.size(1);
    if (width > Tracer::kMaxWidth) call.refuse("with so wide a result");
    pieces.push_back(tracer.read(piece, 2));
  }
  return tracer.make(call.builder().cat(pieces), 2, dtype);
}

IValue expand(OperatorCall& call) {
  const at::Tensor& self = call.self();
  std::vector<int64_t> sizes = call["size"].toIntVector();
  if (std::ssize(sizes) != self.dim()) call.refuse("to another rank");
  for (int64_t dim = 0; dim < self.dim(); ++dim) {
    if (sizes[dim] == -1) sizes[dim] = self.size(dim);
  }
  if (self.dim() == 2 && self.size(1) == 1 && sizes[0] == self.size(0)) {
    return call.tracer().expand(self, sizes[1]);
  }
  return view_as(call, sizes);
}

IValue squeeze(OperatorCall& call) {
  const at::Tensor& self = call.self();
  if (!call["dim"].isInt()) call.refuse("without a single dim");
  const int64_t dim = at::maybe_wrap_dim(call["dim"].toInt(), self.dim());
  std::vector<int64_t> sizes = self.sizes().vec();
  if (sizes[dim] == 1) {
    call.require_width_axis(self, dim);
    sizes.pop_back();
  }
  return view_as(call, sizes);
}

IValue unsqueeze(OperatorCall& call) {
  const at::Tensor& self = call.self();
  std::vector<int64_t> sizes = self.sizes().vec();
  sizes.insert(sizes.begin() + at::maybe_wrap_dim(call["dim"].toInt(), self.dim() + 1), 1);
  return view_as(call, sizes);
}

// These take only their defaults from the symbol, so the result is a real tensor.
Rule new_filled_with(int number) {
  return [number](OperatorCall& call) {
    const at::Tensor result = at::full(
        call["size"].toIntVector(), call["fill_value"].toOptional<at::Scalar>().value_or(number),
        at::dtype(call.requested_dtype()).device(call.tracer().device()));
    call.tracer().real_tensors().note_result(result, {});
    return result;
  };
}

// A view's in-place form changes its tensor's shape or history, which a symbol keeps for life.
Rule out_of_place(Rule rule) {
  return [rule = std::move(rule)](OperatorCall& call) {
    if (call.in_place()) call.refuse("in place");
    return rule(call);
  };
}

}  // namespace

void add_shape_rules(Rules& rules) {
  add_rule(rules, {"view", "_unsafe_view", "_reshape_alias"}, [](OperatorCall& call) {
    if (!call["size"].isIntList()) call.refuse("to another dtype");
    return view_as(call, at::infer_size(call["size"].toIntVector(), call.self().numel()));
  });
  add_rule(rules, {"split", "unsafe_split", "split_with_sizes", "unsafe_split_with_sizes"}, split);
  add_rule(rules, {"new_zeros", "new_empty", "new_full"}, new_filled_with(0));
  rules["new_ones"] = new_filled_with(1);
  rules["alias"] = [](OperatorCall& call) { return view_as(call, call.self().sizes()); };
  rules["detach"] = out_of_place(
      [](OperatorCall& call) { return call.tracer().detach(call.self().unsafeGetTensorImpl()); });
  rules["squeeze"] = out_of_place(squeeze);
  rules["unsqueeze"] = out_of_place(unsqueeze);
  rules["slice"] = slice;
  rules["select"] = select;
  rules["expand"] = expand;
  rules["cat"] = cat;
}

}  // namespace tenter::record
