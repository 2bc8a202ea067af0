// The vocabulary of the formulas in graph/ops.def, on Highway vectors of float or double.
//
// Each function takes any input and treats infinities and NaN as <cmath> does. The stated errors
// are in units of the type's epsilon, relative to the exact result unless marked absolute, and hold
// where that result is a normal number. tests/cells/math_test.cpp checks them.
#if defined(TENTER_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_MATH_INL_H
#undef TENTER_CPU_MATH_INL_H
#else
#define TENTER_CPU_MATH_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cells/cpu/program.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// NOLINTBEGIN(readability-identifier-naming): spelt as Highway's own operations are.
template <class T>
struct Math {
  using D = hn::CappedTag<T, kColumnAlignment>;
  using V = hn::Vec<D>;
  using Limits = std::numeric_limits<T>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
  static constexpr bool kIsFloat = sizeof(T) == 4;

  static HWY_INLINE V K(double value) { return hn::Set(D(), static_cast<T>(value)); }
  static HWY_INLINE V Select(hn::Mask<D> mask, V yes, V no) {
    return hn::IfThenElse(mask, yes, no);
  }
  static HWY_INLINE V Fma(V a, V b, V c) { return hn::MulAdd(a, b, c); }
  static HWY_INLINE V Magnitude(V a) { return hn::Abs(a); }
  static HWY_INLINE V Root(V a) { return hn::Sqrt(a); }

  // Error 2.
  static HWY_INLINE V Exp(V a) {
    const auto [n, expm1] = Reduce(Clamp(a, kIsFloat ? -104 : -746, kIsFloat ? 89 : 710));
    // Two factors, because 2^n itself may be out of range where the result is not.
    const V half = Fma(n, K(0.5), K(kRounder)) - K(kRounder);
    return (expm1 + K(1)) * Pow2(half) * Pow2(n - half);
  }

  // Error 3.
  static HWY_INLINE V Sigmoid(V a) {
    // At the upper bound 2^n is infinite, and so the result exactly 0.
    const auto [n, expm1] = Reduce(Clamp(K(0) - a, -40, kIsFloat ? 88.7 : 709.7));
    return K(1) / Fma(expm1 + K(1), Pow2(n), K(1));
  }

  // Error 4.
  static HWY_INLINE V Tanh(V a) {
    const V twice = Magnitude(a + a);
    const auto [n, reduced] = Reduce(Select(twice > K(40), K(40), twice));
    const V scale = Pow2(n);
    const V expm1 = Fma(reduced, scale, scale - K(1));
    return hn::CopySignToAbs(expm1 / (expm1 + K(2)), a);
  }

  // Error 4.
  static HWY_INLINE V Log(V a) {
    const V finite = Select(a < K(Limits::infinity()), hn::Log(D(), a), a);
    return Select(a == K(0), K(-Limits::infinity()),
                  Select(a < K(0), K(Limits::quiet_NaN()), finite));
  }

  // For 0 <= a <= 1. Error 4.
  static HWY_INLINE V Log1p(V a) { return hn::Log1p(D(), a); }

  // Absolute error 5 for float (Abramowitz and Stegun, formula 7.1.26); <cmath>'s for double.
  static HWY_INLINE V Erf(V a) {
    if constexpr (kIsFloat) {
      const V t = K(1) / Fma(Magnitude(a), K(0.3275911), K(1));
      V series = K(1.061405429);
      for (const double c : {-1.453152027, 1.421413741, -0.284496736, 0.254829592}) {
        series = Fma(series, t, K(c));
      }
      return hn::CopySign(K(1) - (series * t * Exp(K(0) - (a * a))), a);
    } else {
      return ByLane(a, a, [](T x, T /*unused*/) { return std::erf(x); });
    }
  }

  // Error 2 + 4 |b log a|.
  static HWY_INLINE V Pow(V a, V b) {
    const V exponent = b * Log(a);
    const auto ordinary = Magnitude(exponent) < K(Limits::infinity());
    if (hn::AllTrue(D(), ordinary)) return Exp(exponent);
    return Select(ordinary, Exp(exponent), ByLane(a, b, [](T x, T y) { return std::pow(x, y); }));
  }

  // Reads only the first lane of b, and takes the shortcuts that ATen takes.
  static HWY_INLINE V PowNumber(V a, V b) {
    const T exponent = hn::GetLane(b);
    if (exponent == 1) return a;
    if (exponent == 2) return a * a;
    if (exponent == 3) return a * a * a;
    if (exponent == 0.5) return Root(a);
    if (exponent == -0.5) return K(1) / Root(a);
    if (exponent == -1) return K(1) / a;
    if (exponent == -2) return K(1) / (a * a);
    return Pow(a, K(exponent));
  }

 private:
  // Adding this rounds to a whole number, which then stands in the low bits.
  static constexpr double kRounder = 1.5 * static_cast<double>(uint64_t{1} << (Limits::digits - 1));

  // Unlike Min and Max, this lets NaN through on every instruction set.
  static HWY_INLINE V Clamp(V a, double low, double high) {
    return Select(a < K(low), K(low), Select(a > K(high), K(high), a));
  }

  static HWY_INLINE V Pow2(V n) {
    const auto biased =
        hn::BitCast(hn::RebindToUnsigned<D>(), n + K(kRounder + Limits::max_exponent - 1));
    return hn::BitCast(D(), hn::ShiftLeft<Limits::digits - 1>(biased));
  }

  static constexpr double InverseFactorial(int n) {
    double value = 1;
    for (int i = 2; i <= n; ++i) value /= i;
    return value;
  }

  // The sum of r2^i / (kFirst + 2i)!, as far as the type's precision needs for |r| <= ln(2) / 2.
  template <int kFirst>
  static HWY_INLINE V Series(V r2) {
    constexpr double kCoefficient = InverseFactorial(kFirst);
    if constexpr (kFirst + 2 > (kIsFloat ? 7 : 13)) {
      return K(kCoefficient);
    } else {
      return Fma(Series<kFirst + 2>(r2), r2, K(kCoefficient));
    }
  }

  // e^a = 2^n (1 + expm1). Even and odd terms are summed apart, which halves the latency.
  struct Reduced {
    V n, expm1;
  };
  static HWY_INLINE Reduced Reduce(V a) {
    // NOLINTNEXTLINE(modernize-use-std-numbers)
    constexpr double kLn2High = 0.693145751953125;  // 15 bits, so its product with n is exact.
    constexpr double kLn2Low = 1.42860682030941723212e-6;
    const V n = Fma(a, K(std::numbers::log2e), K(kRounder)) - K(kRounder);
    const V r = Fma(n, K(-kLn2Low), Fma(n, K(-kLn2High), a));
    const V r2 = r * r;
    return {n, Fma(Fma(Series<3>(r2), r, Series<2>(r2)), r2, r)};
  }

  template <class Function>
  static HWY_NOINLINE V ByLane(V a, V b, Function function) {
    std::array<T, kLanes> x;
    std::array<T, kLanes> y;
    hn::StoreU(a, D(), x.data());
    hn::StoreU(b, D(), y.data());
    for (int64_t lane = 0; lane < kLanes; ++lane) x[lane] = function(x[lane], y[lane]);
    return hn::LoadU(D(), x.data());
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
