#include "cells/cuda/column.h"

#include <algorithm>
#include <ranges>
#include <utility>

namespace tenter::cuda {
namespace {

// A quotient and a rest, such that column = quotient * unit + rest.
std::pair<Column, Column> divide(const Column& column, int unit) {
  Column quotient{column.first / unit};
  Column rest{column.first % unit};
  for (const Column::Term& term : column.terms) {
    if (term.stride % unit == 0) {
      quotient.terms.push_back({term.position, term.stride / unit});
    } else {
      rest.terms.push_back(term);
    }
  }
  return {quotient, rest};
}

}  // namespace

Column operator+(Column left, const Column& right) {
  left.first += right.first;
  for (const Column::Term& term : right.terms) {
    const auto at =
        std::ranges::lower_bound(left.terms, term.position, {}, &Column::Term::position);
    if (at != left.terms.end() && at->position == term.position) {
      at->stride += term.stride;
    } else {
      left.terms.insert(at, term);
    }
  }
  std::erase_if(left.terms, [](const Column::Term& term) { return term.stride == 0; });
  return left;
}

Column operator+(Column column, int shift) {
  column.first += shift;
  return column;
}

Column operator*(Column column, int factor) {
  if (factor == 0) return {};
  column.first *= factor;
  for (Column::Term& term : column.terms) term.stride *= factor;
  return column;
}

Column Positions::add(const Position& position) {
  const auto number = static_cast<int>(std::ranges::find(all_, position) - all_.begin());
  if (number == std::ssize(all_)) all_.push_back(position);
  return position.size == 1 ? Column{} : Column{0, {{number, 1}}};
}

Column Positions::digit(const Column& column, int unit, int size) {
  if (size == 1) return {};
  const auto [quotient, below] = divide(column, unit);
  if (!stays_below(below, unit)) return add({Position::Kind::kDigit, size, column, unit});
  const Column rest = divide(quotient, size).second;
  return stays_below(rest, size) ? rest : add({Position::Kind::kDigit, size, quotient});
}

Column Positions::through(const ir::IndexMap& map, const Column& column) {
  if (map.is_slice()) return column + map.offset();
  Column read{map.offset()};
  int unit = 1;
  for (const ir::Axis& axis : std::views::reverse(map.axes())) {
    if (axis.stride != 0) read = read + digit(column, unit, axis.size) * axis.stride;
    unit *= axis.size;
  }
  return read;
}

bool Positions::stays_below(const Column& column, int end) const {
  int64_t lowest = column.first;
  int64_t highest = column.first;
  for (const auto& [position, stride] : column.terms) {
    (stride < 0 ? lowest : highest) += int64_t{stride} * (all_[position].size - 1);
  }
  return lowest >= 0 && highest < end;
}

}  // namespace tenter::cuda
