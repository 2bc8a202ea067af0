// Which nests become machine code, and how that goes through their columns.
#pragma once

#include <optional>
#include <vector>

#include "cells/cpu/timetable.h"
#include "cells/cpu/variant.h"

namespace tenter::cpu {

// How a compiled nest makes its vectors.
enum class Pattern : uint8_t {
  kEach,    // Each from the same place in its loads, as an element-wise operation or a sink does.
  kAcross,  // A reduction whose lanes stay apart. Its vectors are terms, and not results.
  kAlong,   // A reduction that folds a whole line into each lane.
  kWhole,   // All at once: a cat, or a product that is not thin.
};

Pattern pattern_of(const loops::Nest& nest);

// The columns that its vectors cover.
int iterations_of(const loops::Nest& nest);

// The number of those inside each of its axes but the outermost, in rising order.
loops::Ints cuts_of(const loops::Nest& nest);

// Whether it gives each iteration of the nest the column of the same number, and no column is left.
bool is_in_step(const loops::Form& form, const loops::Nest& nest, const loops::Load& load);

// The value of a nest that is known to be one number in the variant.
std::optional<double> known_number(const loops::Form& form, loops::NestId id,
                                   const Variant& variant);

// The form with a few nests taken apart so that they fuse, and with `is_compiled` and the
// target set.
Timetable choose_compiled(const loops::Form& form, const Variant& variant);

}  // namespace tenter::cpu
