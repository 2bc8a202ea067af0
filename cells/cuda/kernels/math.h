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
TENTER_DEVICE Real narrow(Real value, Real) { return value; }
TENTER_DEVICE Half narrow(float value, Half) { return to_half(value); }
TENTER_DEVICE Tf32 narrow(float value, Tf32) { return {rounded_bits<13>(value)}; }
TENTER_DEVICE BFloat narrow(float value, BFloat) {
  return {static_cast<unsigned short>(rounded_bits<16>(value) >> 16U)};
}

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
TENTER_DEVICE Real Sigmoid(Real a) { return 1 / (1 + exp(-a)); }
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
