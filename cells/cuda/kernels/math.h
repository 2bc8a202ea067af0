// Conversions, and the vocabulary of the formulas in ir/ops.def. The including file defines
// Real, the type that all arithmetic is done in: double for double, and else float.
#pragma once

#include <primitives.h>

namespace tenter::cuda {

TENTER_DEVICE float widen(float value) { return value; }
TENTER_DEVICE double widen(double value) { return value; }
TENTER_DEVICE float widen(BFloat value) { return float_with(unsigned{value.bits} << 16U); }

// To the nearest float with kDropped zeros at its end, and on a tie to the even one.
template <unsigned kDropped>
TENTER_DEVICE unsigned rounded_bits(float value) {
  const unsigned bits = value == value ? bits_of(value) : 0x7fc00000U;
  const unsigned nudge = (1U << (kDropped - 1)) - 1 + ((bits >> kDropped) & 1U);
  return (bits + nudge) >> kDropped << kDropped;
}

// The second argument only names the format.
TENTER_DEVICE float narrow(Real value, float) { return static_cast<float>(value); }
TENTER_DEVICE double narrow(Real value, double) { return value; }
TENTER_DEVICE Half narrow(float value, Half) { return to_half(value); }
#ifdef TENTER_HAS_TO_TF32
TENTER_DEVICE Tf32 narrow(float value, Tf32) { return to_tf32(value); }
#else
TENTER_DEVICE Tf32 narrow(float value, Tf32) { return {rounded_bits<13>(value)}; }
#endif
#ifdef TENTER_HAS_TO_BFLOAT
TENTER_DEVICE BFloat narrow(float value, BFloat) { return to_bfloat(value); }
#else
TENTER_DEVICE BFloat narrow(float value, BFloat) {
  return {static_cast<unsigned short>(rounded_bits<16>(value) >> 16U)};
}
#endif

TENTER_DEVICE Real infinity() { return float_with(0x7f800000U); }
TENTER_DEVICE Real not_a_number() { return float_with(0x7fc00000U); }

TENTER_DEVICE Real K(double value) { return static_cast<Real>(value); }
TENTER_DEVICE Real Select(bool condition, Real yes, Real no) { return condition ? yes : no; }
TENTER_DEVICE Real Fma(Real a, Real b, Real c) { return fma(a, b, c); }
TENTER_DEVICE Real Magnitude(Real a) { return fabs(a); }
TENTER_DEVICE Real Root(Real a) { return sqrt(a); }
TENTER_DEVICE Real Exp(Real a) { return exp(a); }
TENTER_DEVICE Real Log(Real a) { return log(a); }
TENTER_DEVICE Real Log1p(Real a) { return log1p(a); }
TENTER_DEVICE Real Erf(Real a) { return erf(a); }
TENTER_DEVICE Real Tanh(Real a) { return tanh(a); }
TENTER_DEVICE Real Sigmoid(Real a) { return reciprocal(1 + exp(-a)); }
TENTER_DEVICE Real Expm1(Real a) { return expm1(a); }
TENTER_DEVICE Real Log2(Real a) { return log2(a); }
TENTER_DEVICE Real Log10(Real a) { return log10(a); }
TENTER_DEVICE Real Erfc(Real a) { return erfc(a); }
TENTER_DEVICE Real Sin(Real a) { return sin(a); }
TENTER_DEVICE Real Cos(Real a) { return cos(a); }
TENTER_DEVICE Real Tan(Real a) { return tan(a); }
TENTER_DEVICE Real Asin(Real a) { return asin(a); }
TENTER_DEVICE Real Acos(Real a) { return acos(a); }
TENTER_DEVICE Real Atan(Real a) { return atan(a); }
TENTER_DEVICE Real Sinh(Real a) { return sinh(a); }
TENTER_DEVICE Real Cosh(Real a) { return cosh(a); }
TENTER_DEVICE Real Asinh(Real a) { return asinh(a); }
TENTER_DEVICE Real Acosh(Real a) { return acosh(a); }
TENTER_DEVICE Real Atanh(Real a) { return atanh(a); }
TENTER_DEVICE Real Floor(Real a) { return floor(a); }
TENTER_DEVICE Real Trunc(Real a) { return trunc(a); }
TENTER_DEVICE Real Round(Real a) { return rint(a); }
TENTER_DEVICE Real ToFloat(Real a) { return static_cast<float>(a); }
TENTER_DEVICE Real Atan2(Real a, Real b) { return atan2(a, b); }
TENTER_DEVICE Real Hypot(Real a, Real b) { return hypot(a, b); }
TENTER_DEVICE Real Fmod(Real a, Real b) { return fmod(a, b); }
TENTER_DEVICE Real CopySign(Real a, Real b) { return copysign(a, b); }
TENTER_DEVICE Real Pow(Real a, Real b) { return pow(a, b); }

// ATen's shortcuts. The roots differ from pow() at minus infinity.
TENTER_DEVICE Real PowNumber(Real a, Real b) {
  if (b == 1) return a;
  if (b == 2) return a * a;
  if (b == K(0.5)) return Root(a);
  if (b == K(-0.5)) return 1 / Root(a);
  return Pow(a, b);
}

}  // namespace tenter::cuda
