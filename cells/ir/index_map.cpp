#include "cells/ir/index_map.h"

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <ranges>

namespace tenter::ir {
namespace {

// An axis of the inner map, as one digit of a column's number.
struct Digit {
  Axis axis;
  int unit;
  int low, high;  // The values that the outer map gives it.
};

}  // namespace

IndexMap::IndexMap(int offset, std::span<const Axis> axes) : offset_(offset) {
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    if (!axes_.empty() && axes_.back().stride == int64_t{axis.size} * axis.stride) {
      axes_.back() = {axes_.back().size * axis.size, axis.stride};
    } else {
      axes_.push_back(axis);
    }
  }
}

int IndexMap::width() const {
  int width = 1;
  for (const Axis& axis : axes_) width *= axis.size;
  return width;
}

int IndexMap::lowest() const {
  int column = offset_;
  for (const Axis& axis : axes_) column += (axis.size - 1) * std::min(axis.stride, 0);
  return column;
}

int IndexMap::highest() const {
  int column = offset_;
  for (const Axis& axis : axes_) column += (axis.size - 1) * std::max(axis.stride, 0);
  return column;
}

// The two combine as long as no step along an axis carries from one digit into the next.
std::optional<IndexMap> IndexMap::through(const IndexMap& inner) const {
  absl::InlinedVector<Digit, 4> digits;  // The lowest first.
  int offset = inner.offset_;
  int unit = 1;
  for (auto axis = inner.axes_.rbegin(); axis != inner.axes_.rend(); unit *= axis++->size) {
    const int start = offset_ / unit % axis->size;
    digits.push_back({*axis, unit, start, start});
    offset += start * axis->stride;
  }

  Axes axes;  // The innermost first.
  for (const Axis& axis : std::views::reverse(axes_)) {
    if (axis.stride == 0) axes.push_back(axis);
    for (Axis rest = axis; rest.size > 1 && rest.stride != 0;) {
      Digit& digit = *std::ranges::find_if(digits, [&](const Digit& each) {
        return std::abs(rest.stride) < each.unit * each.axis.size;
      });
      if (rest.stride % digit.unit != 0) return std::nullopt;
      const int step = rest.stride / digit.unit;
      const int size = std::min(rest.size, ((digit.axis.size - 1) / std::abs(step)) + 1);
      (step < 0 ? digit.low : digit.high) += (size - 1) * step;
      if (digit.low < 0 || digit.high >= digit.axis.size || rest.size % size != 0) {
        return std::nullopt;
      }
      axes.push_back({size, step * digit.axis.stride});
      rest = {rest.size / size, rest.stride * size};
    }
  }
  std::ranges::reverse(axes);
  return IndexMap(offset, axes);
}

}  // namespace tenter::ir
