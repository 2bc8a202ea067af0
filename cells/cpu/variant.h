// What machine code assumes of a call. One pass has a program for each variant that it meets.
#pragma once

#include <absl/container/inlined_vector.h>

#include <utility>

namespace tenter::cpu {

// The vectors of AVX2, which is the one instruction set that machine code is emitted for.
inline constexpr int kVectorBytes = 32;

struct Variant {
  // The numbers in one vector. With 0 all is interpreted, and nothing is assumed.
  int lanes = 0;
  // So few rows gain nothing from sharing a product, so a small one joins the code around it.
  bool few_rows = false;
  // Into so many parts, or else fewer, each row is cut if it can be. See partition.h.
  int parts = 1;
  // Those whose columns are not neighbours, and so go through scratch.
  absl::InlinedVector<int, 4> staged_slots;
  // The scalars that may be exponents with a shortcut, by index, and their values.
  absl::InlinedVector<std::pair<int, double>, 2> exponents;

  int element_bytes() const { return kVectorBytes / lanes; }
  bool operator==(const Variant&) const = default;
};

}  // namespace tenter::cpu
