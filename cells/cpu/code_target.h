// The instructions and the vectors that machine code is emitted for.
#pragma once

#include <cstdint>

#include "cells/ir/arithmetic.h"

namespace tenter::cpu {

// A processor that runs one also runs those before it.
enum class InstructionSet : uint8_t { kNone, kAvx2, kAvx512 };

struct CodeTarget {
  static constexpr int kNarrowBytes = 32;
  static constexpr int kWideBytes = 64;  // Only AVX-512 has these, and it has both.

  InstructionSet set = InstructionSet::kNone;
  int element_bytes = sizeof(float);
  int vector_bytes = set == InstructionSet::kAvx512 ? kWideBytes : kNarrowBytes;

  int lanes() const { return vector_bytes / element_bytes; }
  bool is_double() const { return element_bytes == sizeof(double); }
  bool has_avx512() const { return set == InstructionSet::kAvx512; }
  int registers() const { return has_avx512() ? 32 : 16; }
  // Of each row of a weight that the code reads. A single column lies in one piece.
  int weight_stride(int columns) const {
    return columns == 1 ? 1 : static_cast<int>(ir::round_up(columns, lanes()));
  }
  CodeTarget narrowed() const { return {set, element_bytes, kNarrowBytes}; }
  bool operator==(const CodeTarget&) const = default;
};

}  // namespace tenter::cpu
