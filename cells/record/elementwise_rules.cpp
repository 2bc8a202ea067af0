// Rules for operators that work element by element.
#include <torch/version.h>

#include <limits>
#include <numbers>

#include "cells/record/rules.h"

namespace tenter::record {
namespace {

using c10::IValue;
using ir::Expr;
using ir::Op;

// Up to LibTorch 2.13, clamp passes the whole gradient to a value that equals a bound. Since 2.14
// it passes none at a scalar bound, and half at a tensor bound.
constexpr bool kClampIncludesBounds = TORCH_VERSION_MAJOR == 2 && TORCH_VERSION_MINOR < 14;

Expr detach(Expr value) { return value.builder->detach(value); }

// The others give floating-point numbers for integers.
bool keeps_integers(Op op) {
  constexpr std::array kOps{Op::kMul,     Op::kNeg,   Op::kAbs,   Op::kRelu, Op::kMaximum,
                            Op::kMinimum, Op::kFloor, Op::kTrunc, Op::kFmod};
  return std::ranges::find(kOps, op) != kOps.end();
}

// As the loop would hold it, where a 16-bit call is computed in float32: rounded by Veltkamp's
// split, or infinite beyond the dtype's range.
Expr in_own_dtype(const OperatorCall& call, Expr value) {
  if (!c10::isReducedFloatingType(call.promoted()) || !call.tracer().widens_products())
    return value;
  const bool is_half = call.promoted() == at::kHalf;
  ir::Builder& builder = *value.builder;
  const Expr scaled = value * builder.literal(1 + (is_half ? 0x1p13 : 0x1p16));
  const Expr rounded =
      Where(Lt(Abs(value), builder.literal(0x1p110)), scaled - (scaled - value), value);
  return Where(Ge(Abs(value), builder.literal(is_half ? 0x1.ffep15 : 0x1.ffp127)),
               value * builder.literal(INFINITY), rounded);
}

IValue from_table(OperatorCall& call, Op op) {
  const auto arguments = call.arguments();
  const int arity = info(op).arity;
  const IValue none;
  auto [a, b, c] =
      call.read(arguments[0], arity > 1 ? arguments[1] : none, arity > 2 ? arguments[2] : none);
  // Else x == 0.1 would miss the 0.1 in x, which has lost digits.
  if (has(op, ir::kCompares)) {
    a = in_own_dtype(call, a);
    b = in_own_dtype(call, b);
  }
  ir::Builder& builder = call.builder();
  Expr value;
  if (arity == 1) value = builder.elementwise(op, {a});
  if (arity == 2) value = builder.elementwise(op, {a, b});
  if (arity == 3) value = builder.elementwise(op, {a, b, c});
  if (has(op, ir::kCompares)) return call.truths(value);
  return keeps_integers(op) ? call.numbers(value) : call.floats(value);
}

Expr bounded(Expr x, Expr low, Expr high) {
  if (low) x = Maximum(x, low);
  return high ? Minimum(x, high) : x;
}

Expr clamp_to_tensors(Expr x, Expr low, Expr high) {
  if (!low || !high) {
    if (!kClampIncludesBounds) return bounded(x, low, high);
    return Where(low ? Lt(x, low) : Gt(x, high), low ? low : high,
                 clamp_to_constants(x, low, high, true));
  }
  const Expr is_range = Lt(low, high);
  const Expr at_low = kClampIncludesBounds ? Where(is_range, low, detach(low)) : low;
  const Expr inside = kClampIncludesBounds ? x : Where(is_range, bounded(x, low, high), x);
  const Expr crossed = Gt(low, high);
  const Expr at_high = Gt(x, high) + crossed;
  const Expr routed = Where(at_high, high, Where(Lt(x, low), at_low, inside));
  // A NaN result, which no comparison above notices. Adding to it only routes the gradient.
  const Expr value = detach(bounded(x, low, high));
  const Expr zero = x.builder->literal(0);
  const Expr nan = kClampIncludesBounds ? value + Where(at_high, high, zero)
                                        : value + Where(crossed, high, zero) +
                                              Where(Lt(x, low) + Gt(x, high), zero, x);
  return Where(Eq(value, value), routed, nan);
}

IValue clamp(OperatorCall& call) {
  const auto [x, low, high] = call.read(call["self"], call["min"], call["max"]);
  if (!low && !high) call.refuse("without bounds");
  return call.numbers(call["min"].isTensor() || call["max"].isTensor()
                          ? clamp_to_tensors(x, low, high)
                          : clamp_to_constants(x, low, high, kClampIncludesBounds));
}

// On integers, the bitwise ones would not be logical.
IValue logical(OperatorCall& call, Op op) {
  const auto [a, b] = call.read(call["self"], call["other"]);
  if (call.name().starts_with("bitwise") && call.promoted() != at::kBool)
    call.refuse("on integers");
  // Autograd does not see this write, and passes the gradient through it.
  if (is_in_place(call.op().schema()) && call.self().is_floating_point()) {
    call.refuse("in place on floating-point numbers");
  }
  const Expr zero = call.number(0);
  const auto truth = [&](Expr x) { return call.promoted() == at::kBool ? x : Ne(x, zero); };
  return call.truths(call.builder().elementwise(op, {truth(a), b ? truth(b) : zero}));
}

// The remainder with the sign of the divisor.
Expr floor_remainder(Expr a, Expr b) {
  const Expr zero = a.builder->literal(0);
  const Expr left_over = Fmod(a, b);
  return Where(Ne(left_over, zero) * Ne(Lt(b, zero), Lt(left_over, zero)), left_over + b,
               left_over);
}

// From the remainder, which is exact where a / b may round to the next whole number.
IValue rounded_quotient(OperatorCall& call, bool downwards) {
  const auto [a, b] = call.read(call["self"], call["other"]);
  const Expr zero = call.number(0);
  if (!downwards && !call.is_integral()) return call.numbers(Trunc(a / b));
  const Expr left_over = Fmod(a, b);
  Expr whole = Round((a - left_over) / b);
  if (downwards) whole = whole - Ne(left_over, zero) * Ne(Lt(b, zero), Lt(left_over, zero));
  const Expr value = detach(Where(Eq(b, zero), a / b, whole));
  // Autograd gives both a gradient of 0.
  return call.numbers(Where(zero, a + b, value));
}

IValue power(OperatorCall& call) {
  const auto [a, b] = call.read(call["self"], call["exponent"]);
  const Expr value = call["exponent"].isTensor() ? Pow(a, b) : PowNumber(a, b);
  if (!call.is_integral()) return call.numbers(value);
  call.tracer().expect(Ge(b, call.number(0)), Fault::kInteger);
  return call.numbers(Round(value));
}

Expr is_infinite(Expr x) { return Eq(Abs(x), x.builder->literal(INFINITY)); }

IValue log_add_exp(OperatorCall& call) {
  const auto [a, b] = call.read(call["self"], call["other"]);
  const double unit = call.name() == "logaddexp" ? 1 : std::numbers::ln2;
  const Expr gap = Where(Eq(a, b) * is_infinite(a), call.number(0), Abs(a - b));
  return call.floats(Maximum(a, b) + Softplus(gap * call.number(-unit)) * call.number(1 / unit));
}

IValue nan_to_num(OperatorCall& call) {
  const auto [x] = call.read(call["self"]);
  if (call.is_integral()) return call.numbers(x);
  const double most = AT_DISPATCH_FLOATING_TYPES_AND2(
      at::kHalf, at::kBFloat16, call.promoted(), "max",
      [] { return static_cast<double>(std::numeric_limits<scalar_t>::max()); });
  const auto given = [&](const char* name, double otherwise) {
    return call.tracer().scalar(call[name].toOptional<double>().value_or(otherwise));
  };
  const Expr at_the_ends =
      Where(Gt(x, call.number(0)), given("posinf", most), given("neginf", -most));
  return call.numbers(
      Where(Ne(x, x), given("nan", 0), Where(is_infinite(in_own_dtype(call, x)), at_the_ends, x)));
}

using Unary = Expr (*)(Expr x, const OperatorCall& call);

Rule unary(at::Tensor (OperatorCall::*result)(Expr), Unary formula) {
  return [=](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return (call.*result)(formula(x, call));
  };
}

void add_arithmetic(Rules& rules) {
  rules["add"] = [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.numbers(a + call.scaled(b, call["alpha"]));
  };
  rules["sub"] = [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.numbers(a - call.scaled(b, call["alpha"]));
  };
  rules["rsub"] = [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.numbers(b - call.scaled(a, call["alpha"]));
  };
  rules["div"] = [](OperatorCall& call) {
    const IValue& mode = call["rounding_mode"];
    return mode.isNone() ? from_table(call, Op::kDiv)
                         : rounded_quotient(call, mode.toStringRef() == "floor");
  };
  rules["floor_divide"] = [](OperatorCall& call) {
    return rounded_quotient(call, /*downwards=*/true);
  };
  rules["remainder"] = [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.numbers(floor_remainder(a, b));
  };
  add_rule(rules, {"addcmul", "addcdiv"}, [](OperatorCall& call) {
    const auto [sum, a, b] = call.read(call["self"], call["tensor1"], call["tensor2"]);
    const Expr factor = call.scaled(a, call["value"]);
    const Expr term = call.name() == "addcmul" ? factor * b : factor / b;
    call.tracer().expect_in_range(term, call.promoted());
    return call.numbers(sum + term);
  });
  rules["pow"] = power;
  add_rule(rules, {"logaddexp", "logaddexp2"}, log_add_exp);
  rules["atan2"] = [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.floats(Atan2(a, b));
  };
  rules["xlogy"] = [](OperatorCall& call) {
    const auto [x, y] = call.read(call["self"], call["other"]);
    // Where x is 0, y gets x / y as ever, and x gets log(y) only if that is finite.
    const Expr no_log = Eq(x, call.number(0)) * Le(y, call.number(0));
    return call.floats(Where(no_log, call.number(0), x) * Log(Where(no_log, call.number(1), y)));
  };
  add_rule(rules, {"fmax", "fmin"}, [](OperatorCall& call) {
    const auto [a, b] = call.read(call["self"], call["other"]);
    return call.numbers(Where((call.name() == "fmax" ? Ge(a, b) : Le(a, b)) + Ne(b, b), a, b));
  });
  rules["heaviside"] = [](OperatorCall& call) {
    const auto [x, at_zero] = call.read(call["self"], call["values"]);
    return call.numbers(Where(Eq(x, call.number(0)), at_zero, Gt(x, call.number(0))));
  };
}

void add_functions(Rules& rules) {
  using Call = const OperatorCall&;
  constexpr auto kFloats = &OperatorCall::floats;
  constexpr auto kNumbers = &OperatorCall::numbers;
  rules["reciprocal"] = unary(kFloats, [](Expr x, Call call) { return call.number(1) / x; });
  rules["exp2"] = unary(kFloats, [](Expr x, Call call) { return Pow(call.number(2), x); });
  rules["deg2rad"] =
      unary(kFloats, [](Expr x, Call call) { return x * call.number(std::numbers::pi / 180); });
  rules["rad2deg"] =
      unary(kFloats, [](Expr x, Call call) { return x * call.number(180 / std::numbers::pi); });
  rules["sinc"] = unary(kFloats, [](Expr x, Call call) {
    const Expr is_zero = Eq(x, call.number(0));
    const Expr angle = Where(is_zero, call.number(1), x * call.number(std::numbers::pi));
    return Where(is_zero, call.number(1), Sin(angle) / angle);
  });
  rules["logit"] = unary(kFloats, [](Expr x, Call call) {
    if (const auto eps = call["eps"].toOptional<double>()) {
      if (*eps < 0 || *eps > 0.5) call.refuse("with this eps");
      x = clamp_to_constants(x, call.tracer().scalar(*eps), call.tracer().scalar(1 - *eps), true);
    }
    // The factor makes the gradient NaN too, outside the domain.
    const Expr odds = x / (call.number(1) - x);
    return Log(odds) * Where(Lt(odds, call.number(0)), detach(Log(odds)), call.number(1));
  });
  rules["ceil"] = unary(kNumbers, [](Expr x, Call /*call*/) { return Neg(Floor(Neg(x))); });
  rules["frac"] = unary(kNumbers, [](Expr x, Call /*call*/) { return x - Trunc(x); });
  rules["round"] = unary(kNumbers, [](Expr x, Call call) {
    const auto decimals = static_cast<double>(call["decimals"].toOptional<int64_t>().value_or(0));
    if (decimals == 0) return Round(x);
    const Expr scale = call.number(std::pow(10.0, std::abs(decimals)));
    return decimals > 0 ? Round(x * scale) / scale : Round(x / scale) * scale;
  });
  add_rule(rules, {"sign", "sgn"}, unary(kNumbers, [](Expr x, Call call) {
             const Expr zero = call.number(0);
             return Where(zero, x, Gt(x, zero) - Lt(x, zero));  // With a gradient of 0.
           }));
  rules["nan_to_num"] = nan_to_num;
  add_rule(rules, {"clamp", "clamp_min", "clamp_max"}, clamp);
}

void add_masks(Rules& rules) {
  rules["where"] = [](OperatorCall& call) {
    if (call["self"].isNone()) call.refuse("with one argument");
    call.require_bool(call["condition"]);
    const auto [condition, a, b] = call.read(call["condition"], call["self"], call["other"]);
    return call.converted(Where(condition, a, b), call.promoted());
  };
  rules["masked_fill"] = [](OperatorCall& call) {
    call.require_bool(call["mask"]);
    const auto [mask, value, x] = call.read(call["mask"], call["value"], call["self"]);
    return call.converted(Where(mask, value, x), call.self().scalar_type());
  };
  const auto logic = [](Op op) { return [op](OperatorCall& call) { return logical(call, op); }; };
  add_rule(rules, {"logical_and", "bitwise_and"}, logic(Op::kMul));
  add_rule(rules, {"logical_or", "bitwise_or"}, logic(Op::kMaximum));
  add_rule(rules, {"logical_xor", "bitwise_xor"}, logic(Op::kNe));
  add_rule(rules, {"logical_not", "bitwise_not"}, logic(Op::kEq));

  using Call = const OperatorCall&;
  constexpr auto kTruths = &OperatorCall::truths;
  rules["isnan"] = unary(kTruths, [](Expr x, Call /*call*/) { return Ne(x, x); });
  rules["isinf"] =
      unary(kTruths, [](Expr x, Call call) { return is_infinite(in_own_dtype(call, x)); });
  rules["isposinf"] = unary(
      kTruths, [](Expr x, Call call) { return Eq(in_own_dtype(call, x), call.number(INFINITY)); });
  rules["isneginf"] = unary(
      kTruths, [](Expr x, Call call) { return Eq(in_own_dtype(call, x), call.number(-INFINITY)); });
  rules["signbit"] = unary(
      kTruths, [](Expr x, Call call) { return Lt(CopySign(call.number(1), x), call.number(0)); });
}

void add_copies(Rules& rules) {
  add_rule(rules, {"clone", "_to_copy"}, [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    at::Tensor copy = call.converted(x, call.requested_dtype(call.promoted()));
    if (!call.is_direct() && !call.self().is_contiguous())
      call.tracer().symbols().note_possible_view(copy, call.self());
    return copy;
  });
  add_rule(rules, {"copy", "fill"}, [](OperatorCall& call) {
    const auto [old, value] = call.read(call["self"], call.arguments()[1]);
    // What it overwrites gets a gradient of 0.
    return call.converted(Where(call.number(0), old, value), call.self().scalar_type());
  });
  rules["zero"] = [](OperatorCall& call) {
    const auto [old] = call.read(call["self"]);
    return call.converted(Where(call.number(0), old, call.number(0)), call.promoted());
  };
  const auto filled_with = [](int number) {
    return [number](OperatorCall& call) {
      call.read(call["self"]);
      const at::ScalarType dtype = call.requested_dtype(call.promoted());
      const IValue& given = call["fill_value"];
      if (given.isNone()) return call.converted(call.number(number), dtype);
      const Expr value = call.tracer().scalar(given.toScalar().toDouble());
      return call.typed(cast(call.tracer(), value, at::kDouble, c10::toRealValueType(dtype)),
                        dtype);
    };
  };
  add_rule(rules, {"zeros_like", "empty_like", "full_like"}, filled_with(0));
  rules["ones_like"] = filled_with(1);
}

}  // namespace

Expr clamp_to_constants(Expr x, Expr low, Expr high, bool includes_bounds) {
  const auto ordered = [&](Expr a, Expr b) { return includes_bounds ? Le(a, b) : Lt(a, b); };
  Expr inside = low ? ordered(low, x) : ordered(x, high);
  if (low && high) inside = inside * ordered(x, high);
  return Where(inside, x, detach(bounded(x, low, high)));
}

void add_elementwise_rules(Rules& rules) {
#define TENTER_OP(Name, arity, traits, aten_name, ...) \
  rules[aten_name] = [](OperatorCall& call) { return from_table(call, Op::k##Name); };
#include "cells/ir/ops.def"
  rules.erase("");
  add_arithmetic(rules);
  add_functions(rules);
  add_masks(rules);
  add_copies(rules);
}

}  // namespace tenter::record
