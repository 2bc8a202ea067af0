// Rules for operators that combine the numbers along some axes of a row.
#include <algorithm>
#include <numeric>

#include "cells/ir/arrange.h"
#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;

// A call's first argument, with the axes to reduce as one.
class Reduction {
 public:
  explicit Reduction(OperatorCall& call) : call_(call), dtype_(call.self().scalar_type()) {
    const Shape& shape = call.shape_of(call.self());
    const IValue& named = call["dim"];
    at::DimVector dims = named.isIntList() ? named.toDimVector() : at::DimVector();
    if (named.isInt()) dims.push_back(named.toInt());
    if (dims.empty()) {
      if (named.isIntList() && (call.name() == "any" || call.name() == "all"))
        call.refuse("along no axis");
      dims.resize(shape.rank());
      std::iota(dims.begin(), dims.end(), 0);
    }
    for (int64_t& dim : dims) dim = call.row_axis(shape, dim);
    std::ranges::sort(dims, std::greater());
    if (std::ranges::adjacent_find(dims) != dims.end()) call.refuse("along an axis twice");

    result_ = shape;
    const bool keeps = call["keepdim"].toOptional<bool>().value_or(false);
    for (const int64_t dim : dims) result_ = keeps ? result_.resized(dim, 1) : result_.without(dim);
    x = call.tracer().read(call.self());
    if (dims.empty()) return;
    along = shape.along(dims.back(), dims.front());
    if (dims.front() - dims.back() >= std::ssize(dims)) move_to_the_end(shape, dims);
  }

  Expr k(double value) const { return call_.number(value); }
  Expr sum(Expr value) const { return call_.builder().sum(value, along); }
  Expr mean(Expr value, double correction = 0) const {
    return sum(value) / k(std::max(0.0, along.length - correction));
  }
  Expr max(Expr value) const { return call_.builder().reduce(ir::Op::kMax, value, along); }
  Expr min(Expr value) const { return Neg(max(Neg(value))); }
  Expr spread(Expr value) const { return ir::spread(value, along); }
  Expr detach(Expr value) const { return call_.builder().detach(value); }
  Expr running_product(Expr value) const {
    const Expr is_later = delay(ir::filled(call_.builder(), 1, value.width()), along, 0);
    return call_.builder().cumulate(Where(is_later, k(0), value), value, along);
  }

  // Of the first largest number, or of the first NaN.
  Expr position_of_max(Expr value) const {
    const Expr positions = call_.builder().view(
        call_.builder().iota(along.length),
        {0, {{along.outer(value.width()), 0}, {along.length, 1}, {along.inner, 0}}});
    const Expr is_top = Eq(value, spread(max(value))) + Ne(value, value);
    return min(Where(is_top, positions, k(along.length))) + k(0);
  }

  // To the dtype that the call asks for. A sum of integers or truth values has int64.
  void convert(bool widens_integers = false) {
    const bool widens = widens_integers && c10::isIntegralType(dtype_, /*includeBool=*/true);
    const at::ScalarType wanted = call_.requested_dtype(widens ? at::kLong : dtype_);
    if (c10::isComplexType(wanted) || (widens_integers && wanted == at::kBool)) {
      call_.refuse(c10::str("in dtype ", wanted));
    }
    x = cast(call_.tracer(), x, dtype_, wanted);
    dtype_ = wanted;
  }
  at::ScalarType dtype() const { return dtype_; }
  void require_floats() const {
    if (!c10::isFloatingType(dtype_)) call_.refuse("on integers");
  }
  void expect_in_range(Expr value) const { call_.tracer().expect_in_range(value, dtype_); }
  at::Tensor result(Expr value, at::ScalarType dtype) const {
    return call_.tracer().make(value, result_, dtype);
  }
  at::Tensor result(Expr value) const { return result(value, dtype_); }
  at::Tensor running_result(Expr value) const {
    expect_in_range(value);
    return call_.tracer().make(value, call_.shape_of(call_.self()), dtype_);
  }

  Expr x;
  ir::Along along;

 private:
  void move_to_the_end(const Shape& shape, const at::DimVector& dims) {
    const Placement dense = Placement::dense(shape);
    ir::Axes kept;
    ir::Axes reduced;
    along = {};
    for (int64_t dim = 0; dim < shape.rank(); ++dim) {
      const ir::Axis axis{static_cast<int>(shape.sizes[dim]), static_cast<int>(dense.strides[dim])};
      const bool is_reduced = std::ranges::count(dims, dim) > 0;
      (is_reduced ? reduced : kept).push_back(axis);
      if (is_reduced) along.length *= axis.size;
    }
    kept.insert(kept.end(), reduced.begin(), reduced.end());
    x = call_.builder().view(x, {0, kept});
  }

  OperatorCall& call_;
  at::ScalarType dtype_;
  Shape result_;
};

// The mean is taken twice. What the first has lost to rounding would else pass for variance, which
// a small eps blows up. The result does not depend on the first, so that needs no gradient.
Expr centred(const Reduction& r) {
  const Expr shifted = r.x - r.spread(r.detach(r.mean(r.x)));
  return shifted - r.spread(r.mean(shifted));
}

// Autograd gives a norm of 0 the gradient 0, where that of the root is infinite.
Expr with_flat_zero(Expr x) {
  return Where(Eq(x, x.builder->literal(0)), x.builder->literal(0), x);
}

IValue spread_of(OperatorCall& call) {
  const Reduction r(call);
  r.require_floats();
  const double usual = call["unbiased"].toOptional<bool>().value_or(true) ? 1 : 0;
  const double correction = call["correction"].toOptional<at::Scalar>().value_or(usual).toDouble();
  Expr value = centred(r);
  if (call.name().starts_with("var")) {
    value = r.mean(value * value, correction);
  } else {
    // The squares of very large or small numbers would leave the range where the result does not.
    const Expr size = r.detach(r.mean(Abs(value)));
    const Expr scale = Where(size, size, r.k(1));
    value = value / r.spread(scale);
    value = scale * Sqrt(with_flat_zero(r.mean(value * value, correction)));
  }
  if (!call.name().ends_with("_mean")) return r.result(value);
  return std::tuple(r.result(value), r.result(r.mean(r.x)));
}

IValue norm(OperatorCall& call) {
  Reduction r(call);
  r.convert();
  r.require_floats();
  const IValue& order = call[call.name() == "norm" ? "p" : "ord"];
  const double p = order.isNone() ? 2 : order.toScalar().toDouble();
  if (p == 2) return r.result(Sqrt(with_flat_zero(r.sum(r.x * r.x))));
  const Expr size = Abs(r.x);
  if (p == 1) return r.result(r.sum(size));
  if (std::isinf(p)) return r.result(p > 0 ? r.max(size) : r.min(size));
  if (p <= 0) call.refuse("of this order");
  const Expr total = r.sum(PowNumber(with_flat_zero(size), call.tracer().scalar(p)));
  return r.result(PowNumber(with_flat_zero(total), call.tracer().scalar(1 / p)));
}

IValue extreme(OperatorCall& call) {
  const bool is_max = call.name().ends_with("max");
  if (call["other"].isTensor()) {
    return is_max ? at::maximum(call.self(), call.tensor("other"))
                  : at::minimum(call.self(), call.tensor("other"));
  }
  const Reduction r(call);
  const bool is_position = call.name().starts_with("arg");
  if (!is_position && call.op().schema().returns().size() == 1) {
    return r.result(is_max ? r.max(r.x) : r.min(r.x));
  }
  const Expr position = r.position_of_max(is_max ? r.x : Neg(r.x));
  at::Tensor positions = r.result(position, at::kLong);
  if (is_position) return positions;
  // All of the gradient goes to that one position.
  const auto [length, inner] = r.along;
  const Expr lines = call.builder().view(
      r.x, {0, {{r.along.outer(r.x.width()), length * inner}, {inner, 1}, {length, inner}}});
  return std::tuple(r.result(call.builder().gather(lines, r.detach(position), {length, 1})),
                    positions);
}

IValue log_sum_exp(OperatorCall& call) {
  const Reduction r(call);
  r.require_floats();
  const Expr top = r.detach(r.max(r.x));
  const Expr shift = Where(Eq(Abs(top), r.k(INFINITY)), r.k(0), top);
  return r.result(Log(r.sum(Exp(r.x - r.spread(shift)))) + shift);
}

}  // namespace

void add_reduction_rules(Rules& rules) {
  rules["sum"] = [](OperatorCall& call) {
    Reduction r(call);
    r.convert(/*widens_integers=*/true);
    // No partial sum may leave the range either.
    if (!c10::isFloatingType(r.dtype()) && call.self().scalar_type() != at::kBool)
      r.expect_in_range(r.sum(Abs(r.x)));
    if (r.dtype() != at::kLong) r.expect_in_range(r.sum(r.x));
    return r.result(r.sum(r.x));
  };
  rules["mean"] = [](OperatorCall& call) {
    Reduction r(call);
    r.convert();
    r.require_floats();
    return r.result(r.mean(r.x));
  };
  rules["prod"] = [](OperatorCall& call) {
    Reduction r(call);
    r.convert(/*widens_integers=*/true);
    const Expr running = r.running_product(r.x);
    r.expect_in_range(running);
    return r.result(narrow(running, r.along, r.along.length - 1, 1));
  };
  rules["cumsum"] = [](OperatorCall& call) {
    Reduction r(call);
    r.convert(/*widens_integers=*/true);
    return r.running_result(call.builder().cumulate(r.x, r.k(1), r.along));
  };
  rules["cumprod"] = [](OperatorCall& call) {
    Reduction r(call);
    r.convert(/*widens_integers=*/true);
    return r.running_result(r.running_product(r.x));
  };
  add_rule(rules, {"any", "all"}, [](OperatorCall& call) {
    const Reduction r(call);
    const Expr found = call.name() == "any" ? Ne(r.sum(Ne(r.x, r.k(0))), r.k(0))
                                            : Eq(r.sum(Eq(r.x, r.k(0))), r.k(0));
    return r.result(found, r.dtype() == at::kByte ? at::kByte : at::kBool);
  });
  add_rule(rules, {"var", "std", "var_mean", "std_mean"}, spread_of);
  add_rule(rules, {"norm", "linalg_vector_norm"}, norm);
  add_rule(rules, {"max", "min", "amax", "amin", "argmax", "argmin"}, extreme);
  rules["logsumexp"] = log_sum_exp;
}

}  // namespace tenter::record
