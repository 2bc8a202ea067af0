// Which column of a value a thread works on, as an expression of its loop's counters.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

#include "cells/ir/index_map.h"

namespace tenter::cuda {

// `first`, plus each term's position times its stride.
struct Column {
  struct Term {
    int position;
    int stride;
    auto operator<=>(const Term&) const = default;
  };

  int first = 0;
  std::vector<Term> terms;  // By position.

  auto operator<=>(const Column&) const = default;
};

Column operator+(Column left, const Column& right);
Column operator+(Column column, int shift);
Column operator*(Column column, int factor);

// A whole number from 0 to size - 1 that a kernel computes.
struct Position {
  enum class Kind : uint8_t {
    kCounter,       // of the loop that threads share
    kInnerCounter,  // of the loop inside that one
    kDigit,         // of / unit % size
    kIndex,         // value number `value`, rounded towards zero and moved into the range
  };

  Kind kind{};
  int size = 1;
  Column of;
  int unit = 1;
  int value = 0;

  bool operator==(const Position&) const = default;
};

// The positions of one loop. Each depends only on earlier ones.
class Positions {
 public:
  const std::vector<Position>& all() const { return all_; }

  Column add(const Position& position);
  // column / unit % size, without the division where the terms make that plain.
  Column digit(const Column& column, int unit, int size);
  // The column that a view reads for its own `column`.
  Column through(const ir::IndexMap& map, const Column& column);
  // Whether it is from 0 to end - 1 wherever the positions are.
  bool stays_below(const Column& column, int end) const;

 private:
  std::vector<Position> all_;
};

}  // namespace tenter::cuda
