// The exponentials and logarithms of math-inl.h, written once for the interpreter's vectors and
// for the values of machine code. That file says how their errors are stated.
#if defined(TENTER_CPU_EXPONENTIALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_EXPONENTIALS_INL_H
#undef TENTER_CPU_EXPONENTIALS_INL_H
#else
#define TENTER_CPU_EXPONENTIALS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(readability-identifier-naming): spelt as Highway's own operations are.
template <class T, class P>
struct Exponentials : P {
  using Limits = std::numeric_limits<T>;
  using P::Clamp, P::Exponent, P::Fma, P::K, P::Magnitude, P::Pow2, P::Select, P::Significand;
  static constexpr bool kIsFloat = sizeof(T) == 4;

  // Error 2.
  template <class X>
  static HWY_INLINE X Exp(X a) {
    X rounded;
    const X r = Reduce(Clamp(a, kIsFloat ? -104 : -746, kIsFloat ? 89 : 710), rounded);
    const X factor = Fma(Slope(r), r, K(1));
    if constexpr (requires { P::HasScale(r); }) {
      if (P::HasScale(r)) return P::Scale(factor, rounded - K(kRounder));
    }
    // Two factors, because 2^n itself may be out of range where the result is not.
    const X half = Fma(rounded, K(0.5), K(kRounder / 2));
    return factor * Pow2(half) * Pow2(rounded - half + K(kRounder));
  }

  // Error 3.
  template <class X>
  static HWY_INLINE X Expm1(X a)
    requires requires { Select(a < a, a, a); }
  {
    // Halved until the end, because 2^n overflows just before the result does.
    X rounded;
    const X r = Reduce<1, -1>(Clamp(a, -40, kIsFloat ? 89 : 710), rounded);
    const X scale = Pow2(rounded);
    const X half = Fma(Slope(r), r * scale, scale - K(0.5));
    return Select(Magnitude(a) < K(Limits::epsilon()), a, half + half);
  }

  // Error 3.
  template <class X>
  static HWY_INLINE X Sigmoid(X a) {
    // Above and below the line are halved, because 2^n overflows just before e^-a does. At the
    // bound its half does too, and the result is exactly 0.
    X rounded;
    const X r = Reduce<-1, -1>(Clamp(a, kIsFloat ? -89.5 : -710.6, 40), rounded);
    return X(K(0.5)) / Fma(Fma(QuickSlope<-1>(r, r * r), r, K(1)), Pow2(rounded), K(0.5));
  }

  // Error 4.
  template <class X>
  static HWY_INLINE X Tanh(X a) {
    // One part of ln(2) is enough, since the result hardly depends on e^2a where n is large.
    const X clamped = Clamp(a, -20, 20);
    const X rounded = Fma(clamped, K(2 * std::numbers::log2e), K(kRounder));
    const X r = Fma(rounded - K(kRounder), K(-std::numbers::ln2 / 2), clamped);
    const X scale = Pow2(rounded);
    const X expm1 = Fma(QuickSlope<2>(r, r * r), r * scale, scale - K(1));
    return expm1 / (expm1 + K(2));
  }

  // Error 4.
  template <class X>
  static HWY_INLINE X Log(X a)
    requires requires { Select(a < a, a, a); }
  {
    // A denormal number has no exponent to read until it is scaled up.
    const auto is_tiny = a < K(Limits::min());
    const X scaled = Select(is_tiny, a * K(uint64_t{1} << Limits::digits), a);
    const X exponent = Exponent(scaled) - Select(is_tiny, K(Limits::digits), K(0));
    return WithPoles(a, LogOfParts(Significand(scaled), exponent));
  }

  // Error 4.
  template <class X>
  static HWY_INLINE X Log1p(X a)
    requires requires { Select(a < a, a, a); }
  {
    const X sum = a + K(1);
    const X rounded_away = a - (sum - K(1));
    return WithPoles(sum, LogOfParts(Significand(sum), Exponent(sum)) + rounded_away / sum);
  }

  static constexpr double InverseFactorial(int n) {
    double value = 1;
    for (int i = 2; i <= n; ++i) value /= i;
    return value;
  }

 private:
  // Adding this rounds to a whole number n, and leaves the exponent of 2^n in the low bits.
  static constexpr double kRounder =
      (1.5 * static_cast<double>(uint64_t{1} << (Limits::digits - 1))) + Limits::max_exponent - 1;

  // For float, the coefficients with the least relative error, 1.3e-8. For double, Taylor's.
  static constexpr double SlopeCoefficient(int power) {
    if constexpr (kIsFloat) {
      return std::array{
          1.0, 0.499999981, 0.166665434, 0.0416672007, 0.00836654713, 0.00138825164}[power];
    }
    return InverseFactorial(power + 1);
  }

  // (e^r - 1) / r, for |r| <= ln(2) / 2: its terms from kPower on, over r^kPower.
  template <int kPower = 0, class X>
  static HWY_INLINE X Slope(X r) {
    constexpr double kCoefficient = SlopeCoefficient(kPower);
    if constexpr (kPower == (kIsFloat ? 5 : 12)) {
      return K(kCoefficient);
    } else {
      return Fma(Slope<kPower + 1>(r), r, K(kCoefficient));
    }
  }

  // (e^(kFactor r) - 1) / r, two terms at a time. It takes one operation more than Slope(), and
  // little more than half as long, which counts where each step waits for a gate.
  template <int kFactor, int kPower = 0, class X>
  static HWY_INLINE X QuickSlope(X r, X square) {
    constexpr auto kCoefficient = [](int power) {
      double scaled = SlopeCoefficient(power);
      for (int i = 0; i <= power; ++i) scaled *= kFactor;
      return scaled;
    };
    constexpr double kLower = kCoefficient(kPower);
    constexpr double kHigher = kCoefficient(kPower + 1);
    const X pair = Fma(r, K(kHigher), K(kLower));
    if constexpr (kPower == (kIsFloat ? 4 : 12)) {
      return pair;
    } else {
      return Fma(QuickSlope<kFactor, kPower + 2>(r, square), square, pair);
    }
  }

  // The series of 2 atanh(s) in s^2: its terms from s^kPower on, over s^kPower.
  template <int kPower, class X>
  static HWY_INLINE X AtanhSeries(X square) {
    if constexpr (kPower == (kIsFloat ? 9 : 21)) {
      return K(2.0 / kPower);
    } else {
      return Fma(AtanhSeries<kPower + 2>(square), square, K(2.0 / kPower));
    }
  }

  // For m between the roots of 1/2 and 2, log(m) = 2 atanh(s) with a small s = (m - 1) / (m + 1).
  template <class X>
  static HWY_INLINE X LogOfParts(X significand, X exponent) {
    const auto is_high = K(std::numbers::sqrt2) < significand;
    const X m = Select(is_high, significand * K(0.5), significand);
    const X s = (m - K(1)) / (m + K(1));
    return Fma(exponent + Select(is_high, K(1), K(0)), K(std::numbers::ln2),
               s * AtanhSeries<1>(s * s));
  }

  template <class X>
  static HWY_INLINE X WithPoles(X a, X logarithm) {
    const X at_most_zero = Select(a == K(0), K(-Limits::infinity()), K(Limits::quiet_NaN()));
    return Select(K(0) < a, Select(a < K(Limits::infinity()), logarithm, a), at_most_zero);
  }

  // e^(kFactor a) = 2^n e^(kFactor r). Returns r, and sets rounded to n + kShift + kRounder. GCC
  // would keep a pair of bundles in memory.
  template <int kFactor = 1, int kShift = 0, class X>
  static HWY_INLINE X Reduce(X a, X& rounded) {
    // NOLINTNEXTLINE(modernize-use-std-numbers)
    constexpr double kLn2High = 0.693145751953125;  // 15 bits, so its product with n is exact.
    constexpr double kLn2Low = 1.42860682030941723212e-6;
    rounded = Fma(a, K(kFactor * std::numbers::log2e), K(kRounder + kShift));
    const X n = rounded - K(kRounder + kShift);
    return Fma(n, K(-kLn2Low / kFactor), Fma(n, K(-kLn2High / kFactor), a));
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
