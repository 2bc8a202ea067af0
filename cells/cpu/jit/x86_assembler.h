// The buffer of x86 code, with its constants and the instructions that stand for each operation.
#pragma once

// LibTorch holds another version, whose symbols must not meet these.
#define Xbyak TenterXbyak  // NOLINT(readability-identifier-naming)
#include <absl/functional/function_ref.h>
#include <xbyak/xbyak.h>

#include <map>
#include <vector>

#include "cells/cpu/code_target.h"
#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

class Assembler : public Xbyak::CodeGenerator {
 public:
  using Vector = Xbyak::Ymm;  // Or a Zmm.
  // Which of its inputs a multiply-add overwrites, and which may lie in memory.
  enum class FmaForm : uint8_t {
    kAddsToResult,      // result += a * b
    kAddsLast,          // result = result * a + b
    kMultipliesByLast,  // result = result * b + a
  };

  explicit Assembler(CodeTarget target)
      : CodeGenerator(kFirstBytes, Xbyak::AutoGrow), target_(target) {}

  const CodeTarget& target() const { return target_; }
  Vector vector(int index) const;

  // Of a kConstant: a whole vector, or with AVX-512 a single number unless it is a mask.
  Xbyak::Label& label_of(const Operation& constant);
  bool is_one_number(const Operation& lazy) const {
    return lazy.code == Code::kBroadcast ||
           (lazy.code == Code::kConstant && lazy.lanes == 0 && target_.has_avx512());
  }

  void broadcast(const Vector& result, const Xbyak::Address& number);
  void load_first(const Vector& result, const Vector& mask, const Xbyak::Address& from);
  // It overwrites `spare`. to(n) is the address n numbers on, and holds until its next call.
  void store_first(int lanes, Vector from, const Vector& spare,
                   absl::FunctionRef<Xbyak::Address(int)> to);
  void unary(Code code, const Vector& result, const Vector& a);
  void binary(Code code, const Vector& result, const Vector& a, const Xbyak::Operand& b);
  void fma(FmaForm form, const Vector& result, const Vector& a, const Xbyak::Operand& b);
  // With AVX-512, `result` must be `mask`.
  void select(const Vector& result, const Vector& mask, const Xbyak::Operand& yes,
              const Vector& no);

  // Adds the constants, and makes the code executable in place of writable.
  void finish();

 private:
  static constexpr size_t kFirstBytes = 4096;

  void compare(uint8_t predicate, const Vector& result, const Vector& a, const Xbyak::Operand& b);
  void round(uint8_t direction, const Vector& result, const Vector& a);
  void take_pieces(bool odd, const Vector& result, const Vector& a, const Xbyak::Operand& b);

  CodeTarget target_;
  std::map<std::vector<uint64_t>, Xbyak::Label> constants_;
};

}  // namespace tenter::cpu::jit
