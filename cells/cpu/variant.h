// What machine code assumes of a call. One pass has a program for each variant that it meets.
#pragma once

#include <absl/container/inlined_vector.h>

#include <utility>

#include "cells/cpu/code_target.h"

namespace tenter::cpu {

struct Variant {
  // Without an instruction set all is interpreted, and of the rest only `parts` counts.
  CodeTarget target;
  // Whether the code may take narrow vectors instead, where the step fills those better.
  bool may_narrow = false;
  // So few rows gain nothing from sharing a product, so a small one joins the code around it.
  bool few_rows = false;
  // Into so many parts, or else fewer, each row is cut if it can be. See partition.h.
  int parts = 1;
  // Those whose columns are not neighbours, and so go through scratch.
  absl::InlinedVector<int, 4> staged_slots;
  // The scalars that may be exponents with a shortcut, by index, and their values.
  absl::InlinedVector<std::pair<int, double>, 2> exponents;

  bool operator==(const Variant&) const = default;
};

}  // namespace tenter::cpu
