// The vocabulary of the formulas in ir/ops.def, on Highway vectors of float or double.
//
// Each function takes any input and treats infinities and NaN as <cmath> does. The stated errors
// are in units of the type's epsilon, relative to the exact result, and hold where that result is a
// normal number. tests/cells/math_test.cpp checks them.
#if defined(TENTER_CPU_MATH_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_MATH_INL_H
#undef TENTER_CPU_MATH_INL_H
#else
#define TENTER_CPU_MATH_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "cells/cpu/bundle-inl.h"
#include "cells/cpu/exponentials-inl.h"
#include "cells/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(readability-identifier-naming): spelt as Highway's own operations are.
template <class T>
struct Primitives {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  using B = Bundle<V>;  // Only some functions take one.
  using Limits = std::numeric_limits<T>;

  static HWY_INLINE V K(double value) { return hn::Set(D(), static_cast<T>(value)); }
  static HWY_INLINE V Select(hn::Mask<D> mask, V yes, V no) {
    return hn::IfThenElse(mask, yes, no);
  }
  static HWY_INLINE V Fma(V a, V b, V c) { return hn::MulAdd(a, b, c); }
  static HWY_INLINE B Fma(const B& a, const B& b, const B& c) {
    return B::template each<static_cast<V (*)(V, V, V)>(Fma)>(a, b, c);
  }
  static HWY_INLINE V Magnitude(V a) { return hn::Abs(a); }
  static HWY_INLINE V Root(V a) { return hn::Sqrt(a); }
  // Where Highway emulates rounding, it loses the sign of a zero.
  static HWY_INLINE V Floor(V a) { return CopySign(hn::Floor(a), a); }
  static HWY_INLINE V Trunc(V a) { return hn::Trunc(a); }
  static HWY_INLINE V Round(V a) { return CopySign(hn::Round(a), a); }
  static HWY_INLINE V CopySign(V a, V b) { return hn::CopySign(a, b); }

  // Of a normal, positive number.
  static HWY_INLINE V Significand(V a) {
    return hn::Or(hn::AndNot(K(-Limits::infinity()), a), K(1));
  }
  static HWY_INLINE V Exponent(V a) {
    constexpr double kOneInLastPlace = uint64_t{1} << (Limits::digits - 1);
    const auto bits = hn::ShiftRight<Limits::digits - 1>(hn::BitCast(hn::RebindToUnsigned<D>(), a));
    return hn::Or(hn::BitCast(D(), bits), K(kOneInLastPlace)) -
           K(kOneInLastPlace + Limits::max_exponent - 1);
  }

  // Lets NaN through. Only x86's Min and Max are sure to, as their second operand.
  static HWY_INLINE V Between(V a, V low, V high) {
    if constexpr (HWY_ARCH_X86 != 0 && HWY_TARGET < HWY_EMU128) {
      return hn::Max(low, hn::Min(high, a));
    } else {
      return Select(a < low, low, Select(a > high, high, a));
    }
  }
  static HWY_INLINE V Clamp(V a, double low, double high) { return Between(a, K(low), K(high)); }
  static HWY_INLINE B Clamp(const B& a, double low, double high) {
    return B::template each<Between>(a, B(K(low)), B(K(high)));
  }

  static HWY_INLINE V Pow2(V rounded) {
    const auto bits = hn::BitCast(hn::RebindToUnsigned<D>(), rounded);
    return hn::BitCast(D(), hn::ShiftLeft<Limits::digits - 1>(bits));
  }
  static HWY_INLINE B Pow2(const B& rounded) {
    return B::template each<static_cast<V (*)(V)>(Pow2)>(rounded);
  }
};

template <class T>
struct Math : Exponentials<T, Primitives<T>> {
  using E = Exponentials<T, Primitives<T>>;
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  using Limits = std::numeric_limits<T>;
  using E::Clamp, E::CopySign, E::Exp, E::Fma, E::InverseFactorial, E::K, E::kIsFloat, E::Magnitude,
      E::Root, E::Select;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;

  static HWY_INLINE V ToFloat(V a) {
    if constexpr (kIsFloat) return a;
    // By lane, because some of Highway's own conversions stop at the largest float.
    return ByLane(a, [](double x) -> double { return static_cast<float>(x); });
  }

  // Error 2.
  static HWY_INLINE V Sin(V a) {
    const V sine = SineAfterQuarterTurns(Magnitude(a), 0);
    const V near = hn::Xor(sine, CopySign(K(0), a));
    return UnlessFar(a, near, [](double x) { return std::sin(x); });
  }
  static HWY_INLINE V Cos(V a) {
    const V near = SineAfterQuarterTurns(Magnitude(a), 1);
    return UnlessFar(a, near, [](double x) { return std::cos(x); });
  }

  // The rare ones are <cmath>'s for double, lane by lane. Error 2, but 4 for Erfc and 0 for Fmod.
  // Log2 and Log10 are exact at the powers of their base.
  static HWY_INLINE V Log2(V a) {
    return ByLane(a, [](double x) { return std::log2(x); });
  }
  static HWY_INLINE V Log10(V a) {
    return ByLane(a, [](double x) { return std::log10(x); });
  }
  static HWY_INLINE V Erfc(V a) {
    return ByLane(a, [](double x) { return std::erfc(x); });
  }
  static HWY_INLINE V Tan(V a) {
    return ByLane(a, [](double x) { return std::tan(x); });
  }
  static HWY_INLINE V Asin(V a) {
    return ByLane(a, [](double x) { return std::asin(x); });
  }
  static HWY_INLINE V Acos(V a) {
    return ByLane(a, [](double x) { return std::acos(x); });
  }
  static HWY_INLINE V Atan(V a) {
    return ByLane(a, [](double x) { return std::atan(x); });
  }
  static HWY_INLINE V Sinh(V a) {
    return ByLane(a, [](double x) { return std::sinh(x); });
  }
  static HWY_INLINE V Cosh(V a) {
    return ByLane(a, [](double x) { return std::cosh(x); });
  }
  static HWY_INLINE V Asinh(V a) {
    return ByLane(a, [](double x) { return std::asinh(x); });
  }
  static HWY_INLINE V Acosh(V a) {
    return ByLane(a, [](double x) { return std::acosh(x); });
  }
  static HWY_INLINE V Atanh(V a) {
    return ByLane(a, [](double x) { return std::atanh(x); });
  }
  static HWY_INLINE V Atan2(V a, V b) {
    return ByLane(a, b, [](double x, double y) { return std::atan2(x, y); });
  }
  static HWY_INLINE V Hypot(V a, V b) {
    return ByLane(a, b, [](double x, double y) { return std::hypot(x, y); });
  }
  static HWY_INLINE V Fmod(V a, V b) {
    return ByLane(a, b, [](double x, double y) { return std::fmod(x, y); });
  }

  // Error 2. For float, minimax fits: of erf(a) / a - 1 up to 1, and from there of log(erfc(a)).
  static HWY_INLINE V Erf(V a) {
    if constexpr (kIsFloat) {
      const V near = Polynomial(a * a, {7.85381041e-05, -8.01017956e-04, 5.18832624e-03,
                                        -2.68538113e-02, 0.112835851, -0.376126258, 0.128379166});
      const V far = Polynomial(Clamp(Magnitude(a), 1, 4) - K(1),
                               {1.86380878e-04, -1.82939023e-03, 9.89547114e-03, -4.15035051e-02,
                                -0.843117605, -2.63896688, -1.84960552});
      return Select(Magnitude(a) < K(1), Fma(near, a, a), CopySign(K(1) - Exp(far), a));
    } else {
      return ByLane(a, [](double x) { return std::erf(x); });
    }
  }

  // Error 1. The exponential magnifies the error of b log a, so floats go through doubles.
  static HWY_NOINLINE V Pow(V a, V b) {
    const auto by_lane = [&]() HWY_ATTR {
      return ByLane(a, b, [](double x, double y) { return std::pow(x, y); });
    };
    if constexpr (kIsFloat && HWY_HAVE_FLOAT64 != 0) {
      const V infinity = K(Limits::infinity());
      const auto ordinary = hn::And(hn::And(a > K(0), a < infinity), Magnitude(b) < infinity);
      const V wide = PowThroughDouble(a, b);
      return hn::AllTrue(D(), ordinary) ? wide : Select(ordinary, wide, by_lane());
    } else {
      return by_lane();
    }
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
  // The highest power first.
  static HWY_INLINE V Polynomial(V x, std::initializer_list<double> coefficients) {
    V sum = K(0);
    for (const double coefficient : coefficients) sum = Fma(sum, x, K(coefficient));
    return sum;
  }

  static HWY_INLINE V PowThroughDouble(V a, V b) {
    using Wide = Math<std::conditional_t<kIsFloat, double, T>>;
    const typename Wide::D wide;
    const hn::Rebind<T, typename Wide::D> narrow;
    std::array<T, kLanes> x;
    std::array<T, kLanes> y;
    hn::StoreU(a, D(), x.data());
    hn::StoreU(b, D(), y.data());
    for (int64_t i = 0; i < kLanes; i += Wide::kLanes) {
      const auto logarithm = Wide::Log(hn::PromoteTo(wide, hn::LoadU(narrow, &x[i])));
      const auto power = Wide::Exp(hn::PromoteTo(wide, hn::LoadU(narrow, &y[i])) * logarithm);
      // Some of Highway's own conversions stop at the largest float.
      std::array<double, Wide::kLanes> lanes;
      hn::StoreU(power, wide, lanes.data());
      std::ranges::transform(lanes, &x[i], [](double lane) { return static_cast<T>(lane); });
    }
    return hn::LoadU(D(), x.data());
  }

  // The Taylor series of the sine or cosine in r^2: its terms from r^kPower on, over r^kPower.
  template <int kPower>
  static HWY_INLINE V AlternatingSeries(V square) {
    constexpr double kCoefficient = (kPower % 4 < 2 ? 1 : -1) * InverseFactorial(kPower);
    if constexpr (kPower >= (kIsFloat ? 9 : 17)) {
      return K(kCoefficient);
    } else {
      return Fma(AlternatingSeries<kPower + 2>(square), square, K(kCoefficient));
    }
  }

  // Up to here, the number of quarter turns times each part of pi / 2 but the last is exact.
  static constexpr double kLargestAngle = kIsFloat ? 4096 : 1e6;

  // sin(a + turns * pi / 2), for 0 <= a <= kLargestAngle.
  static HWY_INLINE V SineAfterQuarterTurns(V a, int turns) {
    constexpr std::array<double, 4> kHalfPi =
        kIsFloat
            ? std::array{0x1.92p0, 0x1.fb4p-12, 0x1.444p-24, 0x1.68c234p-39}
            : std::array{0x1.921fb544p0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69, 0x1.b839a252049c1p-104};
    const V n = hn::Round(a * K(2 * std::numbers::inv_pi));
    const V coarse = Fma(n, K(-kHalfPi[1]), Fma(n, K(-kHalfPi[0]), a));
    const V r = Fma(n, K(-kHalfPi[3]), Fma(n, K(-kHalfPi[2]), coarse));
    const V square = r * r;
    const V sine = Fma(AlternatingSeries<3>(square), square * r, r);
    const V cosine = AlternatingSeries<0>(square);
    const V half_turns = (n + K(turns)) * K(0.5);
    const V whole_turns = hn::Floor(half_turns) * K(0.5);
    const V value = Select(hn::Floor(half_turns) == half_turns, sine, cosine);
    return Select(hn::Floor(whole_turns) == whole_turns, value, hn::Neg(value));
  }

  static HWY_INLINE V UnlessFar(V a, V near, double (*exact)(double)) {
    const auto is_near = Magnitude(a) <= K(kLargestAngle);
    return hn::AllTrue(D(), is_near) ? near : Select(is_near, near, ByLane(a, exact));
  }

  static HWY_NOINLINE V ByLane(V a, double (*function)(double)) {
    std::array<T, kLanes> x;
    hn::StoreU(a, D(), x.data());
    HWY_UNROLL(1)
    for (T& lane : x) lane = static_cast<T>(function(lane));
    return hn::LoadU(D(), x.data());
  }

  static HWY_NOINLINE V ByLane(V a, V b, double (*function)(double, double)) {
    std::array<T, kLanes> x;
    std::array<T, kLanes> y;
    hn::StoreU(a, D(), x.data());
    hn::StoreU(b, D(), y.data());
    HWY_UNROLL(1)
    for (int64_t lane = 0; lane < kLanes; ++lane)
      x[lane] = static_cast<T>(function(x[lane], y[lane]));
    return hn::LoadU(D(), x.data());
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
