// The formula of each element-wise operation, as Formulas<T>::of(Tag<op>(), a, b, c).
#if defined(TENTER_CPU_FORMULAS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_FORMULAS_INL_H
#undef TENTER_CPU_FORMULAS_INL_H
#else
#define TENTER_CPU_FORMULAS_INL_H
#endif

#include <type_traits>

#include "cells/cpu/math-inl.h"
#include "cells/ir/op.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <ir::Op kOp>
using Tag = std::integral_constant<ir::Op, kOp>;

template <class T>
struct Formulas : Math<T> {
  using M = Math<T>;
  using M::Acos, M::Acosh, M::Asin, M::Asinh, M::Atan, M::Atan2, M::Atanh, M::CopySign, M::Cos,
      M::Cosh, M::Erf, M::Erfc, M::Exp, M::Expm1, M::Floor, M::Fma, M::Fmod, M::Hypot, M::K, M::Log,
      M::Log10, M::Log1p, M::Log2, M::Magnitude, M::Pow, M::PowNumber, M::Root, M::Round, M::Select,
      M::Sigmoid, M::Sin, M::Sinh, M::Tan, M::Tanh, M::ToFloat, M::Trunc;

  template <class X>
  static HWY_INLINE X of(Tag<ir::Op::kView> /*op*/, X a, X /*b*/, X /*c*/) {
    return a;
  }

// A formula takes a bundle if all of its parts do.
#define TENTER_OP(Name, arity, traits, aten_name, aten, formula, ...)                              \
  template <class X>                                                                               \
  static HWY_INLINE auto of(Tag<ir::Op::k##Name>, X a, [[maybe_unused]] X b, [[maybe_unused]] X c) \
      -> decltype(X(formula)) {                                                                    \
    return formula;                                                                                \
  }
#include "cells/ir/ops.def"
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
