// The buffer of AVX2 code, with its constants.
#pragma once

// LibTorch holds another version, whose symbols must not meet these.
#define Xbyak TenterXbyak  // NOLINT(readability-identifier-naming)
#include <xbyak/xbyak.h>

#include <algorithm>
#include <array>
#include <bit>
#include <map>

#include "cells/cpu/jit/routine.h"
#include "cells/cpu/variant.h"

namespace tenter::cpu::jit {

class Assembler : public Xbyak::CodeGenerator {
 public:
  explicit Assembler(int lanes) : CodeGenerator(kFirstBytes, Xbyak::AutoGrow), lanes_(lanes) {}

  int lanes() const { return lanes_; }
  int element_bytes() const { return kVectorBytes / lanes_; }
  bool is_double() const { return element_bytes() == sizeof(double); }

  // Of a kConstant.
  Xbyak::Address address_of(const Operation& constant) {
    const uint64_t single = std::bit_cast<uint32_t>(static_cast<float>(constant.constant));
    Bits bits;
    bits.fill(is_double() ? std::bit_cast<uint64_t>(constant.constant) : (single << 32U) | single);
    std::fill_n(reinterpret_cast<uint8_t*>(bits.data()), constant.lanes * element_bytes(), 0xff);
    return ptr[rip + constants_[bits]];
  }

  // Adds the constants, and makes the code executable in place of writable.
  void finish() {
    align(kVectorBytes);
    for (auto& [bits, label] : constants_) {
      L(label);
      for (const uint64_t word : bits) dq(word);
    }
    readyRE();
  }

 private:
  using Bits = std::array<uint64_t, kVectorBytes / sizeof(uint64_t)>;
  static constexpr size_t kFirstBytes = 4096;

  int lanes_;
  std::map<Bits, Xbyak::Label> constants_;
};

// Emits the block, with the pointers of its bases at rdi. Returns how many bytes it uses from rsp,
// which is aligned for vectors. It changes all registers but rdi, rsp, rbp, r14 and r15.
int emit_block(Assembler& assembler, const Block& block);

}  // namespace tenter::cpu::jit
