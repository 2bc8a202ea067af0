// Rules for operators that copy a tensor's elements into another arrangement.
#include <ATen/native/TypeProperties.h>

#include <algorithm>

#include "cells/ir/arrange.h"
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;

IValue cat(OperatorCall& call) {
  Tracer& tracer = call.tracer();
  Tensors tensors = call["tensors"].toTensorVector();
  const at::ScalarType dtype = at::native::result_type(at::TensorList(tensors));
  const Shape first = tracer.shape_of(
      *std::ranges::find_if(tensors, [&](const at::Tensor& x) { return tracer.is_symbol(x); }));
  const int64_t dim = call.row_axis(first, call["dim"].toInt());
  if (first.rank() == 0 || !tracer.holds(dtype)) call.refuse("on these tensors");
  std::erase_if(tensors, [](const at::Tensor& piece) { return piece.numel() == 0; });

  int64_t total = 0;
  std::vector<ir::Expr> pieces;
  for (const at::Tensor& piece : tensors) {
    if (piece.dim() != first.rank()) call.refuse("with pieces of different ranks");
    const Shape shape = first.resized(dim, piece.size(dim));
    if (piece.sizes() != at::IntArrayRef(shape.whole(tracer.batch()))) {
      call.refuse("with pieces of different shapes");
    }
    tracer.checked_width(first.resized(dim, total += piece.size(dim)).width());
    pieces.push_back(
        call.builder().broadcast(tracer.read(piece, shape), static_cast<int>(shape.width())));
    if (!tracer.is_symbol(piece)) tracer.expect_in_range(pieces.back(), dtype);
  }
  const int blocks = first.along(dim).outer(static_cast<int>(first.width()));
  at::Tensor result =
      tracer.make(call.builder().cat(pieces, blocks), first.resized(dim, total), dtype);
  if (first.rank() > 3) tracer.symbols().doubt_layout(result);  // It may keep channels last.
  return result;
}

IValue stack(OperatorCall& call) {
  Tensors pieces = call["tensors"].toTensorVector();
  const int64_t dim = at::maybe_wrap_dim(call["dim"].toInt(), pieces[0].dim() + 1);
  for (at::Tensor& piece : pieces) piece = piece.unsqueeze(dim);
  return at::cat(pieces, dim);
}

IValue flip(OperatorCall& call) {
  auto [value] = call.read(call["self"]);
  for (const int64_t dim : call["dims"].toIntVector()) {
    value = ir::flip(value, call.shape().along(call.row_axis(call.shape(), dim)));
  }
  return call.converted(value, call.promoted());
}

IValue roll(OperatorCall& call) {
  const std::vector<int64_t> shifts = call["shifts"].toIntVector();
  std::vector<int64_t> dims = call["dims"].toIntVector();
  at::Tensor x = dims.empty() ? call.self().flatten() : call.self();
  if (dims.empty()) dims = {0};
  if (dims.size() != shifts.size()) call.refuse("with more or fewer shifts than axes");
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = x.size(dims[i]);
    const int64_t stay = (size - (shifts[i] % size)) % size;
    x = stay == 0
            ? x.clone()
            : at::cat({x.narrow(dims[i], stay, size - stay), x.narrow(dims[i], 0, stay)}, dims[i]);
  }
  return x.view(call.self().sizes());
}

IValue repeat(OperatorCall& call) {
  const std::vector<int64_t> repeats = call["repeats"].toIntVector();
  at::Tensor x = call.self();
  if (std::ssize(repeats) < x.dim()) call.refuse("with too few counts");
  while (x.dim() < std::ssize(repeats)) x = x.unsqueeze(0);
  at::DimVector expanded;
  at::DimVector sizes;
  for (const int64_t count : repeats) {
    const int64_t dim = std::ssize(expanded);
    expanded.append({count, x.size(dim)});
    sizes.push_back(count * x.size(dim));
    x = x.unsqueeze(dim);
  }
  return x.expand(expanded).clone(at::MemoryFormat::Contiguous).view(sizes);
}

// `edge` gives the columns to put before or after `x` along an axis.
IValue padded(OperatorCall& call, const auto& edge) {
  const std::vector<int64_t> counts = call.arguments()[1].toIntVector();
  at::Tensor x = call.self();
  if (counts.size() % 2 != 0 || std::ssize(counts) > 2 * x.dim()) call.refuse("with these counts");
  for (int64_t i = 0; i < std::ssize(counts); i += 2) {
    const int64_t dim = x.dim() - 1 - (i / 2);
    const int64_t before = counts[i];
    const int64_t after = counts[i + 1];
    if (before == 0 && after == 0) continue;
    const int64_t cut = std::max<int64_t>(-before, 0);
    Tensors pieces;
    if (before > 0) pieces.push_back(edge(x, dim, before, /*is_after=*/false));
    pieces.push_back(x.narrow(dim, cut, x.size(dim) - cut + std::min<int64_t>(after, 0)));
    if (after > 0) pieces.push_back(edge(x, dim, after, /*is_after=*/true));
    x = at::cat(pieces, dim);
  }
  return x.is_same(call.self()) ? x.clone() : x;
}

at::Tensor repeated_edge(const at::Tensor& x, int64_t dim, int64_t count, bool is_after) {
  at::DimVector sizes(x.sizes());
  sizes[dim] = count;
  return x.narrow(dim, is_after ? -1 : 0, 1).expand(sizes);
}

at::Tensor mirrored_edge(const at::Tensor& x, int64_t dim, int64_t count, bool is_after) {
  TORCH_CHECK(count < x.size(dim), "a reflection is wider than its tensor");
  return x.narrow(dim, is_after ? -1 - count : 1, count).flip(dim);
}

IValue triangle(OperatorCall& call) {
  const at::Tensor& x = call.self();
  const at::Tensor ones =
      at::ones({x.size(-2), x.size(-1)}, at::device(x.device()).dtype(at::kBool));
  const int64_t diagonal = call["diagonal"].toInt();
  return x.masked_fill(call.name() == "tril" ? ones.triu(diagonal + 1) : ones.tril(diagonal - 1),
                       0);
}

IValue diag_embed(OperatorCall& call) {
  const at::Tensor& x = call.self();
  const int64_t offset = call["offset"].toInt();
  const int64_t size = x.size(-1) + std::abs(offset);
  at::DimVector sizes(x.sizes());
  sizes.back() = size;
  sizes.push_back(size);
  const at::Tensor square = x.new_zeros(sizes);
  square.diagonal(offset, -2, -1).copy_(x);
  return square.movedim({-2, -1}, {call["dim1"].toInt(), call["dim2"].toInt()}).contiguous();
}

// These take only their defaults from the symbol, so the result is a real tensor.
Rule new_filled_with(int number) {
  return [number](OperatorCall& call) {
    return at::full(
        call["size"].toIntVector(), call["fill_value"].toOptional<at::Scalar>().value_or(number),
        at::dtype(call.requested_dtype(call.self().scalar_type())).device(call.tracer().device()));
  };
}

}  // namespace

void add_shape_rules(Rules& rules) {
  rules["cat"] = cat;
  rules["stack"] = stack;
  rules["flip"] = flip;
  rules["roll"] = roll;
  rules["repeat"] = repeat;
  rules["diag_embed"] = diag_embed;
  add_rule(rules, {"tril", "triu"}, triangle);
  rules["constant_pad_nd"] = [](OperatorCall& call) {
    return padded(call, [&](const at::Tensor& x, int64_t dim, int64_t count, bool is_after) {
      return at::full_like(repeated_edge(x, dim, count, is_after), call["value"].toScalar());
    });
  };
  add_rule(rules, {"replication_pad1d", "replication_pad2d", "replication_pad3d"},
           [](OperatorCall& call) { return padded(call, repeated_edge); });
  add_rule(rules, {"reflection_pad1d", "reflection_pad2d", "reflection_pad3d"},
           [](OperatorCall& call) { return padded(call, mirrored_edge); });
  add_rule(rules, {"new_zeros", "new_empty", "new_full"}, new_filled_with(0));
  rules["new_ones"] = new_filled_with(1);
}

}  // namespace tenter::record
