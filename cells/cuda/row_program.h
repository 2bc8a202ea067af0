// Row-wise work as loops over columns, in which each value is one number. Slices, cats and
// broadcasts are gone: they only decide which column a load reads.
#pragma once

#include <stdexcept>
#include <vector>

#include "cells/ir/graph.h"

namespace tenter::cuda {

// A step past one of the back end's limits. The message says which.
struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

struct Column {
  int first = 0;
  bool moves = true;  // With the loop's counter. If not, it stays at `first`.
  auto operator<=>(const Column&) const = default;
};

// kInput reads access number `index`, and kRowSum the finished sum number `index`.
struct Value {
  ir::Op op{};
  std::vector<int> inputs;  // Earlier values of the same loop.
  int index = 0;
  double literal = 0;
  Column column;
};

struct Write {
  int value;
  int access;  // In a round of sums, the number of the sum that the value is added to.
  int first_column;
};

struct ColumnLoop {
  int width = 0;
  std::vector<Value> values;
  std::vector<Write> writes;
};

// Sums that do not depend on each other. They share loops, and so the work that they have in
// common.
struct SumRound {
  std::vector<int> numbers;
  std::vector<ColumnLoop> loops;
};

struct RowProgram {
  std::vector<SumRound> sums;  // Each may read the sums before it.
  std::vector<ColumnLoop> loops;

  bool empty() const { return loops.empty(); }
  // How many threads can share a row.
  int parallel_width() const;
};

// `graph` has no product. Its kInput and kStore nodes carry access numbers.
RowProgram expand(const ir::Graph& graph);

}  // namespace tenter::cuda
