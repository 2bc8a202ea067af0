#include "cells/cuda/bounds.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "cells/cuda/runner.h"
#include "cells/ir/evaluate.h"

namespace tenter::cuda {
namespace {

using ir::Node;
using ir::Op;

struct Precision {
  double relative, smallest, largest;
  double largest_whole;  // Up to here it holds every whole number, and few other results are one.
};

// By Format. The narrow ones allow four roundings, which is over six standard deviations of a
// product's error. The wide ones allow far more, for long sums and the math library, and are still
// far below any real fault.
constexpr std::array<Precision, 5> kPrecisions{{{0x1p-16, 0x1p-126, 0x1p126, 0x1p24},
                                                {0x1p-40, 0x1p-1000, 0x1p1000, 0x1p28},
                                                {0x1p-9, 0x1p-22, 0x1p15, 0x1p11},
                                                {0x1p-6, 0x1p-126, 0x1p126, 0x1p8},
                                                {0x1p-8, 0x1p-126, 0x1p126, 0x1p11}}};

// Element-wise work takes dozens of temporaries. At this many numbers each, they stay in cache.
constexpr int64_t kNumbersAtOnce = 1 << 14;

Precision precision_of(Format format) { return kPrecisions[static_cast<size_t>(format)]; }

Bounded rounded_to(const Bounded& x, const Precision& precision) {
  const at::Tensor size = x.value.abs();
  const at::Tensor is_whole = size.eq(size.trunc()) & size.le(precision.largest_whole);
  const at::Tensor stays = (is_whole & (size.le(1) | x.error.eq(0))) | size.eq(INFINITY);
  at::Tensor error = (size * precision.relative).add_(precision.smallest).masked_fill_(stays, 0);
  error.add_(x.error);
  return {x.value, error.masked_fill_(~stays & (size + error).gt(precision.largest), NAN)};
}

// Applies an element-wise function to a few columns at a time.
Bounded by_columns(std::span<const Bounded> inputs, const auto& function) {
  const at::Tensor& first = inputs[0].value;
  if (first.numel() <= kNumbersAtOnce) return function(inputs);
  const int64_t width = first.size(-1);
  const int64_t most = std::max<int64_t>(1, kNumbersAtOnce * width / first.numel());
  const Bounded whole{first.new_empty(first.sizes()), first.new_empty(first.sizes())};
  for (int64_t start = 0; start < width; start += most) {
    const auto part = [&](const at::Tensor& x) { return x.slice(-1, start, start + most); };
    std::vector<Bounded> parts;
    for (const Bounded& input : inputs) parts.push_back(transform(input, part));
    const Bounded result = function(parts);
    part(whole.value).copy_(result.value);
    part(whole.error).copy_(result.error);
  }
  return whole;
}

// The errors of a product's terms add as independent ones do, unless all pull one way.
at::Tensor through_product(const at::Tensor& error, const at::Tensor& other) {
  return at::maximum(error.square().mm(other.square()).sqrt(), error.mm(other).abs());
}

// Where `a` and `b` could be in either order.
at::Tensor is_tie(const Bounded& a, const Bounded& b) {
  const at::Tensor error = a.error + b.error;
  return error.ne(0) & ~(a.value - b.value).abs().gt(error);
}

at::Tensor may_be_zero(const Bounded& x) { return x.error.ne(0) & ~x.value.abs().gt(x.error); }

at::Tensor apply_to(Op op, std::span<const Bounded> in) {
  return apply_elementwise(op, in[0].value, in[in.size() / 2].value, in.back().value);
}

// The largest change when each input moves to either end of its bound.
at::Tensor largest_change(Op op, std::span<const Bounded> inputs, const at::Tensor& value) {
  at::Tensor largest = at::zeros_like(value);
  // An exponent that moved off a whole number would leave a negative base no power.
  const size_t moving = op == Op::kPowNumber ? 1 : inputs.size();
  std::vector<Bounded> moved(inputs.begin(), inputs.end());
  for (unsigned corner = 0; corner < 1U << moving; ++corner) {
    for (size_t i = 0; i < moving; ++i) {
      moved[i].value = inputs[i].value.add(inputs[i].error, (corner >> i & 1U) == 0 ? 1 : -1);
    }
    const at::Tensor there = apply_to(op, moved);
    largest = at::maximum(largest, (there - value).abs_().masked_fill_(there == value, 0));
  }
  return largest;
}

// Where a pole, a jump or a whole wave may lie within the inputs' bounds, so that their ends say
// nothing. Undefined for an operation that has none.
at::Tensor may_break(Op op, std::span<const Bounded> in, const at::Tensor& change) {
  switch (op) {
    case Op::kDiv:
      return may_be_zero(in[1]);
    case Op::kPow:
    case Op::kPowNumber:
      return may_be_zero(in[0]) & in[1].value.lt(0);
    case Op::kSin:
    case Op::kCos:
      return in[0].error.gt(1);
    case Op::kTan:
      return may_be_zero({in[0].value.cos(), in[0].error});
    case Op::kFmod: {
      const at::Tensor quotient = apply_to(Op::kDiv, in);
      const at::Tensor error = largest_change(Op::kDiv, in, quotient);
      return may_be_zero(in[1]) | (quotient - error).trunc().ne((quotient + error).trunc());
    }
    // These two also see the sign of a zero, which depends on the order of a sum.
    case Op::kAtan2:
      return ~in[0].value.abs().gt(in[0].error) & ~in[1].value.gt(in[1].error);
    case Op::kCopySign:
      return ~in[1].value.abs().gt(in[1].error);
    default:
      return has(op, ir::kJumps) ? change.ne(0) : at::Tensor();
  }
}

Bounded elementwise_at_once(Op op, std::span<const Bounded> in, Format format) {
  const at::Tensor value = apply_to(op, in);
  if (has(op, ir::kCompares)) {
    return {value, at::zeros_like(value).masked_fill_(is_tie(in[0], in[1]), NAN)};
  }
  if (op == Op::kWhere) {
    const at::Tensor error = at::where(in[0].value.ne(0), in[1].error, in[2].error);
    return {value, error.masked_fill(may_be_zero(in[0]), NAN)};
  }
  const at::Tensor error = largest_change(op, in, value);
  if (const at::Tensor breaks = may_break(op, in, error); breaks.defined()) {
    error.masked_fill_(breaks, NAN);
  }
  Precision precision = precision_of(format);
  // The math library may miss a whole power or logarithm, where a division may not.
  if (has(op, ir::kSingular) && op != Op::kDiv && op != Op::kFmod) precision.largest_whole = 1;
  return rounded_to({value, error}, precision);
}

// As [rows, outer, length, inner].
at::Tensor in_lines(const at::Tensor& rows, ir::Along along) {
  return rows.unflatten(1, {-1, along.length, along.inner});
}

// In lines: the numbers that a kernel could find to be the largest.
at::Tensor may_be_largest(const Bounded& x, ir::Along along) {
  const at::Tensor floor = in_lines(x.value - x.error, along).amax(2, /*keepdim=*/true);
  return ~in_lines(x.value + x.error, along).lt(floor);
}

Bounded bounded_max(const Node& node, const Bounded& x) {
  const at::Tensor errors =
      at::where(may_be_largest(x, node.along), in_lines(x.error, node.along), 0);
  return {ir::evaluate(node, std::array{x.value}), errors.amax(2).flatten(1)};
}

// The errors follow the same recurrence as the values.
Bounded bounded_cumulate(const Node& node, const Bounded& terms, const Bounded& factors,
                         Format format) {
  const at::Tensor value = ir::evaluate(node, std::array{terms.value, factors.value});
  const at::Tensor added = terms.error + rounded(exact(value), format).error;
  const auto later = [&](const at::Tensor& x) { return in_lines(x, node.along).slice(2, 1); };
  later(added).addcmul_(later(factors.error), in_lines(value, node.along).slice(2, 0, -1).abs());
  return {value, ir::evaluate(node, std::array{added, factors.value.abs() + factors.error})};
}

Bounded bounded_gather(const Node& node, const Bounded& source, const Bounded& index) {
  const auto [value, error] = transform(source, [&](const at::Tensor& x) {
    return ir::evaluate(node, std::array{x, index.value}).to(at::kDouble);
  });
  const at::Tensor unclear = is_unclear_index(index, node.along.length).unsqueeze(2);
  return {value, error.unflatten(1, {-1, node.along.inner}).masked_fill(unclear, NAN).flatten(1)};
}

Bounded bounded_scatter(const Node& node, const Bounded& values, const Bounded& index,
                        Format format) {
  const auto [value, error] = transform(rounded(values, format), [&](const at::Tensor& x) {
    return ir::evaluate(node, std::array{x, index.value});
  });
  const at::Tensor unclear = is_unclear_index(index, node.along.length)
                                 .unflatten(1, {node.along.outer(node.width), -1, 1})
                                 .any(2, /*keepdim=*/true);
  return rounded({value, in_lines(error, node.along).masked_fill(unclear, NAN).flatten(1)}, format);
}

}  // namespace

Bounded exact(const at::Tensor& value) {
  return {value, at::zeros({}, at::kDouble).expand(value.sizes())};
}

Bounded rounded(const Bounded& x, Format format) {
  return by_columns(std::span(&x, 1), [&](std::span<const Bounded> part) {
    return rounded_to(part[0], precision_of(format));
  });
}

Bounded times_weight(const Bounded& rows, const at::Tensor& weight, Format format) {
  const Bounded operand = rounded(rows, format);
  const at::Tensor own =
      rows.value.square().mm(weight.square()).sqrt() * precision_of(format).relative;
  return rounded({rows.value.mm(weight), at::maximum(own, through_product(operand.error, weight))},
                 format);
}

Bounded outer_sum(const Bounded& left, const Bounded& right, Format format) {
  const Bounded a = transform(rounded(left, format), [](const at::Tensor& x) { return x.t(); });
  const Bounded b = rounded(right, format);
  const at::Tensor variance = a.error.square().mm((b.value.abs() + b.error).square()) +
                              a.value.square().mm(b.error.square());
  return {a.value.mm(b.value), variance.sqrt()};
}

Bounded elementwise(Op op, std::span<const Bounded> inputs, Format format) {
  return by_columns(inputs, [&](std::span<const Bounded> parts) {
    return elementwise_at_once(op, parts, format);
  });
}

Bounded evaluate_bounded(const Node& node, std::span<const Bounded> inputs, Format format) {
  const auto evaluate_one = [&](const at::Tensor& x) { return ir::evaluate(node, std::array{x}); };
  switch (node.op) {
    case Op::kView:
      return transform(inputs[0], evaluate_one);
    case Op::kCat: {
      std::vector<at::Tensor> values;
      std::vector<at::Tensor> errors;
      for (const Bounded& piece : inputs) {
        values.push_back(piece.value);
        errors.push_back(piece.error);
      }
      return {ir::evaluate(node, values), ir::evaluate(node, errors)};
    }
    case Op::kSum:
      return rounded(transform(rounded(inputs[0], format), evaluate_one), format);
    case Op::kMax:
      return bounded_max(node, inputs[0]);
    case Op::kCumulate:
      return bounded_cumulate(node, inputs[0], inputs[1], format);
    case Op::kGather:
      return bounded_gather(node, inputs[0], inputs[1]);
    case Op::kScatter:
      return bounded_scatter(node, inputs[0], inputs[1], format);
    default:
      return elementwise(node.op, inputs, format);
  }
}

at::Tensor has_clear_maximum(const Bounded& x, ir::Along along) {
  const at::Tensor candidates = may_be_largest(x, along);
  return candidates.sum(2, /*keepdim=*/true).eq(1).expand_as(candidates).flatten(1);
}

at::Tensor is_unclear_index(const Bounded& index, int64_t length) {
  return index.error.isnan() | places_along(index.value - index.error, length)
                                   .ne(places_along(index.value + index.error, length));
}

}  // namespace tenter::cuda
