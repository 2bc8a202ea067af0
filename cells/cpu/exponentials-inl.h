// The functions of math-inl.h that are built on e^x, written once for the interpreter's vectors and
// for the values of machine code. That file says how their errors are stated.
#if defined(TENTER_CPU_EXPONENTIALS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_EXPONENTIALS_INL_H
#undef TENTER_CPU_EXPONENTIALS_INL_H
#else
#define TENTER_CPU_EXPONENTIALS_INL_H
#endif

#include <hwy/highway.h>

#include <array>
#include <limits>
#include <numbers>

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(readability-identifier-naming): spelt as Highway's own operations are.
template <class T, class P>
struct Exponentials : P {
  using Limits = std::numeric_limits<T>;
  using P::Clamp, P::Fma, P::K, P::Magnitude, P::Pow2, P::Select;
  static constexpr bool kIsFloat = sizeof(T) == 4;

  // Error 2.
  template <class X>
  static HWY_INLINE X Exp(X a) {
    X rounded;
    const X r = Reduce(Clamp(a, kIsFloat ? -104 : -746, kIsFloat ? 89 : 710), rounded);
    // Two factors, because 2^n itself may be out of range where the result is not.
    const X half = Fma(rounded - K(kRounder), K(0.5), K(kRounder));
    return Fma(Slope(r), r, K(1)) * Pow2(half) * Pow2(rounded - half + K(kRounder));
  }

  // Error 3.
  template <class X>
  static HWY_INLINE X Expm1(X a) requires requires { Select(a < a, a, a); } {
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
    return X(K(0.5)) / Fma(Fma(Slope(r), r, K(1)), Pow2(rounded), K(0.5));
  }

  // Error 4.
  template <class X>
  static HWY_INLINE X Tanh(X a) {
    X rounded;
    const X r = Reduce<2>(Clamp(a, -20, 20), rounded);
    const X scale = Pow2(rounded);
    const X expm1 = Fma(Slope(r), r * scale, scale - K(1));
    return expm1 / (expm1 + K(2));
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

  // e^(kFactor a) = 2^n e^r. Returns r, and sets rounded to n + kShift + kRounder. GCC would keep a
  // pair of bundles in memory.
  template <int kFactor = 1, int kShift = 0, class X>
  static HWY_INLINE X Reduce(X a, X& rounded) {
    // NOLINTNEXTLINE(modernize-use-std-numbers)
    constexpr double kLn2High = 0.693145751953125;  // 15 bits, so its product with n is exact.
    constexpr double kLn2Low = 1.42860682030941723212e-6;
    rounded = Fma(a, K(kFactor * std::numbers::log2e), K(kRounder + kShift));
    const X n = rounded - K(kRounder + kShift);
    return Fma(n, K(-kLn2Low), Fma(n, K(-kLn2High), a * K(kFactor)));
  }
};
// NOLINTEND(readability-identifier-naming)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
