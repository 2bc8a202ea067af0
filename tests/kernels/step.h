// A graph, and what its slots hold.
#pragma once

#include <vector>

#include "cells/ir/builder.h"

namespace tenter::testing {

struct Slot {
  enum class Kind : uint8_t {
    kSequence,  // [steps, batch, width]
    kRows,      // [batch, width]
    kMatrix,    // [rows, width], which for a vector is one row
  };

  Kind kind{};
  int width = 0;
  int rows = 1;
  bool is_written = false;
};

struct Step {
  ir::Graph graph;
  std::vector<Slot> slots;
  std::vector<double> scalars;
};

class StepBuilder : public ir::Builder {
 public:
  using Expr = ir::Expr;
  using Op = ir::Op;
  using Kind = Slot::Kind;

  Expr input(int width) { return source(Op::kInput, width, add({Kind::kSequence, width})); }
  Expr constant(int width) { return source(Op::kConstant, width, add({Kind::kRows, width})); }
  Expr vector(int width) { return source(Op::kVector, width, add({Kind::kMatrix, width})); }
  Expr state(int width) { return source(Op::kState, width, add({Kind::kRows, width})); }
  Expr scalar(double value) {
    scalars_.push_back(value);
    return source(Op::kScalar, 1, static_cast<int>(scalars_.size()) - 1);
  }
  int matrix(int rows, int columns, bool is_written = false) {
    return add({Kind::kMatrix, columns, rows, is_written});
  }

  void next(Expr state, Expr value) { sink(Op::kNext, {value, state}, result(Kind::kRows, value)); }
  void store(Expr value) { sink(Op::kStore, {value}, result(Kind::kSequence, value)); }
  void add_over_steps(Expr value) { sink(Op::kAddOverSteps, {value}, result(Kind::kRows, value)); }
  void add_over_rows(Expr value) { sink(Op::kAddOverRows, {value}, result(Kind::kMatrix, value)); }

  Step finish() const { return {ir::prune(graph()), slots_, scalars_}; }

 private:
  int add(Slot slot) {
    slots_.push_back(slot);
    return static_cast<int>(slots_.size()) - 1;
  }
  int result(Kind kind, Expr value) { return add({kind, value.width(), 1, true}); }

  std::vector<Slot> slots_;
  std::vector<double> scalars_;
};

}  // namespace tenter::testing
