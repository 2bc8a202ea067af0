// Row-wise work as loops over columns, in which each value is one number. Views, cats and gathers
// are gone: they only decide which column a load reads.
#pragma once

#include <cstdint>
#include <stdexcept>
#include <vector>

#include "cells/cuda/column.h"
#include "cells/loops/form.h"

namespace tenter::cuda {

// A step past one of the back end's limits. The message says which.
struct TooLarge : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// kInput reads `column` of access number `index`, and kIota is `column` itself. kSum and kMax are
// the finished row reduction number `index`.
struct Value {
  ir::Op op{};
  std::vector<int> inputs;  // Earlier values of the same loop.
  int index = 0;
  double literal = 0;
  Column column;
};

struct Write {
  static constexpr int kNoFactor = -1;

  int value;
  int access;  // In a round, the number of the row reduction that takes the value.
  Column column;
  int factor = kNoFactor;  // A value: what a sum's term, or a cumulate's total, is multiplied by.
};

// A scatter needs no atomics, because each place along its axis has one owner. That thread clears
// the place, and then adds the picks that fall on it, in order.
struct Ownership {
  int owners = 1;
  Column owner;  // It has the places that leave this rest when divided by `owners`.
  Column place;  // Of the current pick.
  ir::Along along;
};

struct ColumnLoop {
  // kStore writes its values. kSum, kMax, kCumulate and kScatter have an inner loop and one write.
  ir::Op op = ir::Op::kStore;
  int width = 0;
  int lanes = 1;  // The threads that share an inner loop: one, or a warp.
  std::vector<Position> positions;
  std::vector<Value> values;
  std::vector<Write> writes;
  Ownership ownership;  // With kScatter, whose write has the column of place 0.
};

// A kSum or kMax of a whole row, which a warp keeps in a register.
struct RowReduction {
  ir::Op op;
  int number;
};

// Row reductions that do not depend on each other. They share loops, and so the work that they have
// in common.
struct Round {
  std::vector<RowReduction> reductions;
  std::vector<ColumnLoop> loops;
};

struct RowProgram {
  std::vector<Round> rounds;  // Each may read the reductions before it.
  std::vector<ColumnLoop> loops;

  bool empty() const { return loops.empty(); }
  // How many threads can share a row.
  int64_t parallel_width() const;
};

// The work of one stage, less its products.
struct RowWork {
  struct Output {
    loops::Load load;  // Of neighbouring columns.
    int access;
    bool has_own_loop = false;  // Then it is all of a nest that no other one reads.
  };

  // Each is needed. Whatever lies in memory is a kInput, whose index is an access number.
  std::vector<loops::Nest> nests;
  std::vector<Output> outputs;
};

// Throws TooLarge.
RowProgram expand(const RowWork& work);

}  // namespace tenter::cuda
