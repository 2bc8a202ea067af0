#include "cells/cpu/jit/x86_assembler.h"

#include <algorithm>
#include <bit>

namespace tenter::cpu::jit {

// The instruction for the target's type of number.
#define TENTER_PACKED(name, ...) \
  (target_.is_double() ? name##pd(__VA_ARGS__) : name##ps(__VA_ARGS__))

Assembler::Vector Assembler::vector(int index) const {
  const bool is_wide = target_.vector_bytes == CodeTarget::kWideBytes;
  return Vector(index, is_wide ? Xbyak::Operand::ZMM : Xbyak::Operand::YMM,
                8 * target_.vector_bytes);
}

Xbyak::Label& Assembler::label_of(const Operation& constant) {
  const uint64_t single = std::bit_cast<uint32_t>(static_cast<float>(constant.constant));
  std::vector<uint64_t> words(
      is_one_number(constant) ? 1 : target_.vector_bytes / sizeof(uint64_t),
      target_.is_double() ? std::bit_cast<uint64_t>(constant.constant) : (single << 32U) | single);
  std::fill_n(reinterpret_cast<uint8_t*>(words.data()), constant.lanes * target_.element_bytes,
              0xff);
  return constants_[words];
}

void Assembler::finish() {
  for (auto& [words, label] : constants_) {
    align(words.size() * sizeof(uint64_t));
    L(label);
    for (const uint64_t word : words) dq(word);
  }
  readyRE();
}

void Assembler::broadcast(const Vector& result, const Xbyak::Address& number) {
  target_.is_double() ? vbroadcastsd(result, number) : vbroadcastss(result, number);
}

void Assembler::load_first(const Vector& result, const Vector& mask, const Xbyak::Address& from) {
  if (!target_.has_avx512()) return TENTER_PACKED(vmaskmov, result, mask, from);
  vpmovd2m(k1, mask);
  vmovups(result | k1 | T_z, from);
}

// In pieces, since a masked store is slow on some processors, and so is a load that follows it.
void Assembler::store_first(int lanes, Vector from, const Vector& spare,
                            absl::FunctionRef<Xbyak::Address(int)> to) {
  const Xbyak::Xmm rest(spare.getIdx());
  for (int done = 0; done < lanes; from = spare) {
    const auto count = static_cast<int>(std::bit_floor(static_cast<unsigned>(lanes - done)));
    const int bytes = count * target_.element_bytes;
    const Xbyak::Ymm half(from.getIdx());
    const Xbyak::Xmm low(from.getIdx());
    if (bytes == 32) vmovups(to(done), half);
    if (bytes == 16) vmovups(to(done), low);
    if (bytes == 8) vmovsd(to(done), low);
    if (bytes == 4) vmovss(to(done), low);
    done += count;
    if (done == lanes) return;
    if (bytes == 32) vextractf32x8(Xbyak::Ymm(spare.getIdx()), Xbyak::Zmm(from.getIdx()), 1);
    if (bytes == 16)
      target_.has_avx512() ? vextractf32x4(rest, half, 1) : vextractf128(rest, half, 1);
    if (bytes == 8) vmovhlps(rest, low, low);
  }
}

void Assembler::round(uint8_t direction, const Vector& result, const Vector& a) {
  constexpr uint8_t kMayBeInexact = 8;
  target_.has_avx512() ? TENTER_PACKED(vrndscale, result, a, direction | kMayBeInexact)
                       : TENTER_PACKED(vround, result, a, direction | kMayBeInexact);
}

void Assembler::unary(Code code, const Vector& result, const Vector& a) {
  switch (code) {
    case Code::kRoot:
      return TENTER_PACKED(vsqrt, result, a);
    case Code::kRound:
      return round(0, result, a);
    case Code::kFloor:
      return round(1, result, a);
    case Code::kTrunc:
      return round(3, result, a);
    case Code::kShiftFromExponent:
      return target_.is_double() ? vpsrlq(result, a, 52) : vpsrld(result, a, 23);
    default:
      return target_.is_double() ? vpsllq(result, a, 52) : vpslld(result, a, 23);
  }
}

// Masks are vectors with both instruction sets, so they need no registers of their own.
void Assembler::compare(uint8_t predicate, const Vector& result, const Vector& a,
                        const Xbyak::Operand& b) {
  if (!target_.has_avx512()) return TENTER_PACKED(vcmp, result, a, b, predicate);
  TENTER_PACKED(vcmp, k1, a, b, predicate);
  target_.is_double() ? vpmovm2q(result, k1) : vpmovm2d(result, k1);
}

void Assembler::take_pieces(bool odd, const Vector& result, const Vector& a,
                            const Xbyak::Operand& b) {
  if (!target_.has_avx512()) return vperm2f128(result, a, b, odd ? 0x31 : 0x20);
  const uint8_t of_four = odd ? 0xdd : 0x88;
  const uint8_t of_two = odd ? 3 : 0;
  const uint8_t pieces = result.isZMM() ? of_four : of_two;
  target_.is_double() ? vshuff64x2(result, a, b, pieces) : vshuff32x4(result, a, b, pieces);
}

void Assembler::binary(Code code, const Vector& result, const Vector& a, const Xbyak::Operand& b) {
  // None of these signals on NaN.
  constexpr uint8_t kEqual = 0x00;
  constexpr uint8_t kLess = 0x11;
  constexpr uint8_t kLessOrEqual = 0x12;
  switch (code) {
    case Code::kAdd:
      return TENTER_PACKED(vadd, result, a, b);
    case Code::kSubtract:
      return TENTER_PACKED(vsub, result, a, b);
    case Code::kMultiply:
      return TENTER_PACKED(vmul, result, a, b);
    case Code::kDivide:
      return TENTER_PACKED(vdiv, result, a, b);
    case Code::kScale:
      return TENTER_PACKED(vscalef, result, a, b);
    case Code::kMin:
      return TENTER_PACKED(vmin, result, a, b);
    case Code::kMax:
      return TENTER_PACKED(vmax, result, a, b);
    case Code::kAnd:
      return TENTER_PACKED(vand, result, a, b);
    case Code::kAndNot:
      return TENTER_PACKED(vandn, result, a, b);
    case Code::kOr:
      return TENTER_PACKED(vor, result, a, b);
    case Code::kEqual:
      return compare(kEqual, result, a, b);
    case Code::kLess:
      return compare(kLess, result, a, b);
    case Code::kLessOrEqual:
      return compare(kLessOrEqual, result, a, b);
    case Code::kInterleaveLower:
      return TENTER_PACKED(vunpckl, result, a, b);
    case Code::kInterleaveUpper:
      return TENTER_PACKED(vunpckh, result, a, b);
    default:
      return take_pieces(code == Code::kOddPieces, result, a, b);
  }
}

void Assembler::fma(FmaForm form, const Vector& result, const Vector& a, const Xbyak::Operand& b) {
  switch (form) {
    case FmaForm::kAddsToResult:
      return TENTER_PACKED(vfmadd231, result, a, b);
    case FmaForm::kAddsLast:
      return TENTER_PACKED(vfmadd213, result, a, b);
    case FmaForm::kMultipliesByLast:
      return TENTER_PACKED(vfmadd132, result, a, b);
  }
}

void Assembler::select(const Vector& result, const Vector& mask, const Xbyak::Operand& yes,
                       const Vector& no) {
  if (!target_.has_avx512()) return TENTER_PACKED(vblendv, result, no, yes, mask);
  constexpr uint8_t kThirdIfFirstElseSecond = 0xac;
  target_.is_double() ? vpternlogq(result, no, yes, kThirdIfFirstElseSecond)
                      : vpternlogd(result, no, yes, kThirdIfFirstElseSecond);
}

#undef TENTER_PACKED

}  // namespace tenter::cpu::jit
