// A stage as loops over operations on whole vectors. It names no register and no instruction.
#pragma once

#include <absl/container/inlined_vector.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

#include "cells/cpu/machine_code.h"

namespace tenter::cpu::jit {

enum class Code : uint8_t {
  // These three are read where they are used, and take no register until then.
  kLoad,
  kBroadcast,
  kConstant,   // `constant` in every lane; or with `lanes`, a mask of that many
  kLoadFirst,  // `lanes` numbers and then zeros. Its input is their mask.
  kStore,      // `lanes` numbers
  kCopy,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kFma,
  kScale,  // By 2 to the power of a whole number. Only AVX-512 has it.
  kRoot,
  kMin,  // These two give the second input if either is NaN.
  kMax,
  kAnd,
  kAndNot,  // of the first input
  kOr,
  kEqual,  // These three give masks.
  kLess,
  kLessOrEqual,
  kSelect,  // mask, yes, no
  kRound,
  kFloor,
  kTrunc,
  kShiftToExponent,
  kShiftFromExponent,
  kInterleaveLower,  // These two work within each piece of 16 bytes.
  kInterleaveUpper,
  kEvenPieces,  // Those of the first input, and then those of the second.
  kOddPieces,
};

// So many numbers past a cursor.
struct Address {
  int cursor = 0;
  int offset = 0;

  Address shifted(int numbers) const { return {cursor, offset + numbers}; }
};

inline constexpr int kNoInput = -1;

struct Operation {
  Code code{};
  std::array<int, 3> in{kNoInput, kNoInput, kNoInput};  // Earlier operations.
  Address address;
  int lanes = 0;  // How many numbers of memory it touches.
  double constant = 0;

  bool is_lazy() const {
    return code == Code::kLoad || code == Code::kBroadcast || code == Code::kConstant;
  }
  bool reads_memory() const {
    return code == Code::kLoad || code == Code::kBroadcast || code == Code::kLoadFirst;
  }
  bool touches_memory() const { return reads_memory() || code == Code::kStore; }
};

// Starts at one of the routine's bases, and moves by so many numbers with each loop.
struct Cursor {
  int base = 0;
  absl::InlinedVector<int, 4> strides;

  bool moves() const {
    return std::ranges::any_of(strides, [](int stride) { return stride != 0; });
  }
  bool operator==(const Cursor&) const = default;
};

// Code without a branch, inside any number of loops.
struct Block {
  std::vector<int> trips;  // Of each loop, the innermost first.
  std::vector<Cursor> cursors;
  std::vector<Operation> operations;
  std::vector<int> order;  // In which those run that are not lazy.
};

// Its blocks run one after another for each row of each step.
struct Routine {
  std::vector<Base> bases;
  std::vector<Block> blocks;
};

}  // namespace tenter::cpu::jit
