// Rules for operators that work element by element.
#include <torch/version.h>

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

IValue from_table(OperatorCall& call, Op op, size_t arity) {
  const auto arguments = call.arguments();
  const IValue none;
  const auto [a, b, c] =
      call.read(arguments[0], arity > 1 ? arguments[1] : none, arity > 2 ? arguments[2] : none);
  ir::Builder& builder = call.builder();
  Expr value;
  if (arity == 1) value = builder.elementwise(op, {a});
  if (arity == 2) value = builder.elementwise(op, {a, b});
  if (arity == 3) value = builder.elementwise(op, {a, b, c});
  return is_comparison(op) ? call.truths(value) : call.numbers(value);
}

Expr bounded(Expr x, Expr low, Expr high) {
  if (low) x = Maximum(x, low);
  return high ? Minimum(x, high) : x;
}

Expr clamp_to_constants(Expr x, Expr low, Expr high, bool includes_bounds) {
  const auto ordered = [&](Expr a, Expr b) { return includes_bounds ? Le(a, b) : Lt(a, b); };
  Expr inside = low ? ordered(low, x) : ordered(x, high);
  if (low && high) inside = inside * ordered(x, high);
  return Where(inside, x, detach(bounded(x, low, high)));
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

IValue gelu(OperatorCall& call) {
  const auto [x] = call.read(call["self"]);
  const auto k = [&](double value) { return call.builder().literal(value); };
  const double root_half = std::numbers::sqrt2 / 2;
  const Expr step =
      call["approximate"].toStringRef() == "tanh"
          ? Tanh(k(std::numbers::sqrt2 * std::numbers::inv_sqrtpi) * (x + k(0.044715) * x * x * x))
          : Erf(x * k(root_half));
  return call.numbers(k(0.5) * x * (k(1) + step));
}

IValue logical(OperatorCall& call, Op op) {
  call.require_bool(call["self"]);
  const IValue& other = call["other"];
  if (!other.isNone()) call.require_bool(other);
  const auto [a, b] = call.read(call["self"], other);
  return call.truths(call.builder().elementwise(op, {a, b ? b : call.builder().literal(0)}));
}

IValue choose(OperatorCall& call, const IValue& mask, const IValue& yes, const IValue& no) {
  call.require_bool(mask);
  const auto [condition, a, b] = call.read(mask, yes, no);
  const Expr value = Where(condition, a, b);
  return call.promoted() == at::kBool ? call.truths(value) : call.numbers(value);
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
    if (!call["rounding_mode"].isNone()) call.refuse("with a rounding mode");
    return from_table(call, Op::kDiv, 2);
  };
  rules["reciprocal"] = [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.numbers(call.builder().literal(1) / x);
  };
  rules["addcmul"] = [](OperatorCall& call) {
    const auto [sum, a, b] = call.read(call["self"], call["tensor1"], call["tensor2"]);
    return call.numbers(sum + call.scaled(a, call["value"]) * b);
  };
  rules["pow"] = [](OperatorCall& call) {
    return from_table(call, call["exponent"].isTensor() ? Op::kPow : Op::kPowNumber, 2);
  };
}

void add_activations(Rules& rules) {
  rules["gelu"] = gelu;
  rules["softplus"] = [](OperatorCall& call) {
    const auto [x, threshold] = call.read(call["self"], call["threshold"]);
    const IValue& beta = call["beta"];
    const Expr z = call.scaled(x, beta);
    const Expr smooth = call.scaled(Softplus(z), 1 / beta.toScalar().toDouble());
    return call.numbers(Where(Gt(z, threshold), x, smooth));
  };
  rules["leaky_relu"] = [](OperatorCall& call) {
    const auto [x, slope] = call.read(call["self"], call["negative_slope"]);
    return call.numbers(Where(Gt(x, call.builder().literal(0)), x, x * slope));
  };
  rules["hardtanh"] = [](OperatorCall& call) {
    const auto [x, low, high] = call.read(call["self"], call["min_val"], call["max_val"]);
    return call.numbers(clamp_to_constants(x, low, high, false));
  };
  add_rule(rules, {"clamp", "clamp_min", "clamp_max"}, clamp);
}

void add_masks(Rules& rules) {
  rules["where"] = [](OperatorCall& call) {
    if (call["self"].isNone()) call.refuse("with one argument");
    return choose(call, call["condition"], call["self"], call["other"]);
  };
  rules["masked_fill"] = [](OperatorCall& call) {
    if (!call.tracer().holds_numbers(call["self"].toTensor().scalar_type())) {
      call.refuse("in another dtype");
    }
    return choose(call, call["mask"], call["value"], call["self"]);
  };
  add_rule(rules, {"logical_and", "bitwise_and"},
           [](OperatorCall& call) { return logical(call, Op::kMul); });
  add_rule(rules, {"logical_or", "bitwise_or"},
           [](OperatorCall& call) { return logical(call, Op::kMaximum); });
  add_rule(rules, {"logical_not", "bitwise_not"},
           [](OperatorCall& call) { return logical(call, Op::kEq); });
}

void add_copies(Rules& rules) {
  add_rule(rules, {"clone", "_to_copy"}, [](OperatorCall& call) {
    const auto [x] = call.read(call["self"]);
    return call.converted(x, call.requested_dtype());
  });
  add_rule(rules, {"copy", "fill"}, [](OperatorCall& call) {
    const auto [old, value] = call.read(call["self"], call.arguments()[1]);
    return call.converted(value, call["self"].toTensor().scalar_type());
  });
  const auto filled_with = [](double number) {
    return [number](OperatorCall& call) {
      call.read(call["self"]);
      const IValue& given = call["fill_value"];
      return call.converted(given.isNone() ? call.builder().literal(number)
                                           : call.tracer().scalar(given.toScalar().toDouble()),
                            call.requested_dtype());
    };
  };
  add_rule(rules, {"zero", "zeros_like", "empty_like", "full_like"}, filled_with(0));
  rules["ones_like"] = filled_with(1);
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
#define TENTER_OP(Name, arity, aten_name, ...) \
  rules[aten_name] = [](OperatorCall& call) { return from_table(call, Op::k##Name, arity); };
#include "cells/ir/ops.def"
  rules.erase("");
  add_arithmetic(rules);
  add_activations(rules);
  add_masks(rules);
  add_copies(rules);
}

}  // namespace tenter::record
