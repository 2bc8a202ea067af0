#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>

#include "cells/loops/form.h"

namespace tenter::loops {
namespace {

using absl::StrAppend;
using absl::StrCat;

// As `for i0 < 4, i1 < 8 (reduced): %7 = Sum %2[8 i0 + i1] %5[i1]`.
std::string line_of(const Nest& nest, NestId id) {
  std::string text = "  ";
  for (int axis = 0; axis < std::ssize(nest.axes); ++axis) {
    const bool is_reduced = axis >= nest.first_reduced && axis < nest.end_reduced;
    StrAppend(&text, axis == 0 ? "for i" : ", i", axis, " < ", nest.axes[axis],
              is_reduced ? " (reduced)" : "");
  }
  StrAppend(&text, nest.axes.empty() ? "" : ": ", is_sink(nest.op) ? "" : StrCat("%", id, " = "),
            info(nest.op).name);
  for (const Load& load : nest.loads) {
    std::vector<std::string> terms;
    for (int axis = 0; axis < std::ssize(load.strides); ++axis) {
      const int stride = load.strides[axis];
      if (stride != 0) terms.push_back(StrCat(stride == 1 ? "" : StrCat(stride, " "), "i", axis));
    }
    if (load.offset != 0 || terms.empty()) terms.push_back(StrCat(load.offset));
    StrAppend(&text, " %", load.from, "[", absl::StrJoin(terms, " + "),
              load.strides.empty() ? StrCat(":", load.offset + load.width) : "", "]");
  }
  if (nest.op == ir::Op::kLiteral) StrAppend(&text, " ", nest.literal);
  if (has(nest.op, ir::kHasWeight)) {
    StrAppend(&text, " weight ", nest.index);
  } else if (has(nest.op, ir::kReadsSlot | ir::kSink)) {
    StrAppend(&text, " slot ", nest.index);
  }
  return text + "\n";
}

}  // namespace

std::string print(const Form& form) {
  constexpr std::array kTitles{"once:\n", "before the steps:\n", "at each step:\n",
                               "after the steps:\n"};
  std::string text;
  for (size_t phase = 0; phase < passes::kPhases; ++phase) {
    std::string lines;
    for (NestId id = 0; id < form.size(); ++id) {
      if (form[id].phase == static_cast<Phase>(phase)) lines += line_of(form[id], id);
    }
    if (!lines.empty()) StrAppend(&text, kTitles[phase], lines);
  }
  return text;
}

}  // namespace tenter::loops
