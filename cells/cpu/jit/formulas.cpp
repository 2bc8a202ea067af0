#include "cells/cpu/jit/formulas.h"

#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "cells/cpu/exponentials-inl.h"

// The exponentials can be inlined only into code for the same instruction set.
HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::jit {

// NOLINTBEGIN(misc-use-anonymous-namespace): the formulas find these by their arguments.
static Value operator+(Value a, Value b) { return apply(Code::kAdd, {a, b}); }
static Value operator-(Value a, Value b) { return apply(Code::kSubtract, {a, b}); }
static Value operator*(Value a, Value b) { return apply(Code::kMultiply, {a, b}); }
static Value operator/(Value a, Value b) { return apply(Code::kDivide, {a, b}); }
static Value operator==(Value a, Value b) { return apply(Code::kEqual, {a, b}); }
static Value operator<(Value a, Value b) { return apply(Code::kLess, {a, b}); }
static Value operator<=(Value a, Value b) { return apply(Code::kLessOrEqual, {a, b}); }
static Value operator>(Value a, Value b) { return b < a; }
static Value operator>=(Value a, Value b) { return b <= a; }
// NOLINTEND(misc-use-anonymous-namespace)

namespace {

// NOLINTBEGIN(readability-identifier-naming): spelt as in math-inl.h.
template <class T>
struct Primitives {
  using Limits = std::numeric_limits<T>;

  static Value K(double number) { return {.constant = number}; }
  static Value Select(Value mask, Value yes, Value no) {
    const auto is_zero = [](Value value) { return value.block == nullptr && value.constant == 0; };
    if (is_zero(no)) return apply(Code::kAnd, {mask, yes});
    if (is_zero(yes)) return apply(Code::kAndNot, {mask, no});
    return apply(Code::kSelect, {mask, yes, no});
  }
  static Value Fma(Value a, Value b, Value c) { return apply(Code::kFma, {a, b, c}); }
  static Value Magnitude(Value a) { return apply(Code::kAndNot, {K(-0.0), a}); }
  static Value Root(Value a) { return apply(Code::kRoot, {a}); }
  static Value Floor(Value a) { return apply(Code::kFloor, {a}); }
  static Value Trunc(Value a) { return apply(Code::kTrunc, {a}); }
  static Value Round(Value a) { return apply(Code::kRound, {a}); }
  static Value CopySign(Value a, Value b) {
    return apply(Code::kOr, {Magnitude(a), apply(Code::kAnd, {b, K(-0.0)})});
  }
  static Value Clamp(Value a, double low, double high) {
    return apply(Code::kMax, {K(low), apply(Code::kMin, {K(high), a})});
  }
  static Value Pow2(Value rounded) { return apply(Code::kShiftToExponent, {rounded}); }
  static Value Scale(Value a, Value exponent) { return apply(Code::kScale, {a, exponent}); }
  static bool HasScale(Value a) { return a.block->target().has_avx512(); }
  static Value Significand(Value a) {
    return apply(Code::kOr, {apply(Code::kAndNot, {K(-Limits::infinity()), a}), K(1)});
  }
  static Value Exponent(Value a) {
    constexpr double kOneInLastPlace = uint64_t{1} << (Limits::digits - 1);
    return apply(Code::kOr, {apply(Code::kShiftFromExponent, {a}), K(kOneInLastPlace)}) -
           K(kOneInLastPlace + Limits::max_exponent - 1);
  }

  static Value PowNumber(Value a, Value b) {
    if (b.constant == 1) return a;
    if (b.constant == 2) return a * a;
    if (b.constant == 3) return a * a * a;
    if (b.constant == 0.5) return Root(a);
    if (b.constant == -0.5) return K(1) / Root(a);
    return K(1) / (b.constant == -1 ? a : a * a);
  }
};
// NOLINTEND(readability-identifier-naming)

template <ir::Op kOp>
using Tag = std::integral_constant<ir::Op, kOp>;
using Formula = Value (*)(Value a, Value b, Value c);

template <class T>
struct Formulas : HWY_NAMESPACE::Exponentials<T, Primitives<T>> {
  using M = HWY_NAMESPACE::Exponentials<T, Primitives<T>>;
  using M::CopySign, M::Exp, M::Expm1, M::Floor, M::Fma, M::K, M::Log, M::Log1p, M::Magnitude,
      M::PowNumber, M::Root, M::Round, M::Select, M::Sigmoid, M::Tanh, M::Trunc;

// A formula exists if all of its parts do.
#define TENTER_OP(Name, arity, traits, aten_name, aten, formula, ...)                   \
  template <class X>                                                                    \
  static auto of(Tag<ir::Op::k##Name>, X a, [[maybe_unused]] X b, [[maybe_unused]] X c) \
      -> decltype(X(formula)) {                                                         \
    return formula;                                                                     \
  }
#include "cells/ir/ops.def"

  template <ir::Op kOp>
  static constexpr Formula find() {
    if constexpr (requires(Value x) { Formulas::of(Tag<kOp>(), x, x, x); }) {
      return [](Value a, Value b, Value c) { return Formulas::of(Tag<kOp>(), a, b, c); };
    }
    return nullptr;
  }

  static Formula find(ir::Op op) {
    switch (op) {
#define TENTER_OP(Name, ...) \
  case ir::Op::k##Name:      \
    return find<ir::Op::k##Name>();
#include "cells/ir/ops.def"
      default:
        return [](Value a, Value /*b*/, Value /*c*/) { return a; };
    }
  }
};

Formula find_formula(ir::Op op, CodeTarget target) {
  return target.is_double() ? Formulas<double>::find(op) : Formulas<float>::find(op);
}

}  // namespace

std::optional<int> formula_size(ir::Op op, CodeTarget target) {
  const Formula formula = find_formula(op, target);
  if (formula == nullptr) return std::nullopt;
  BlockBuilder block(target);
  const Value input = block.broadcast({});
  block.store({}, formula(input, input, input), target.lanes(), kForever);
  return static_cast<int>(std::move(block).finish(0).order.size()) - 1;
}

bool has_shortcut(double exponent) {
  return std::ranges::count(std::array{1., 2., 3., .5, -.5, -1., -2.}, exponent) > 0;
}

Value apply_formula(ir::Op op, std::span<const Value> inputs) {
  const auto has_block = [](const Value& value) { return value.block != nullptr; };
  const CodeTarget target = std::ranges::find_if(inputs, has_block)->block->target();
  return find_formula(op, target)(inputs[0], inputs[inputs.size() > 1 ? 1 : 0], inputs.back());
}

}  // namespace tenter::cpu::jit
HWY_AFTER_NAMESPACE();
