// A graph lowered for a GPU. It does not depend on dtype, device, schedule, batch size or length.
//
// Memory is dearer than arithmetic there, so a row program recomputes what it needs from the
// sources, the states, the results of products and the few values that storage.h picks.
#pragma once

#include <tenter/export.h>

#include <memory>
#include <set>
#include <vector>

#include "cells/cuda/row_program.h"

namespace tenter::cuda {

// A tensor: a slot of the call, or scratch. That is [steps of a chunk, batch, width] if it is per
// step, and else [width].
struct Array {
  static constexpr int kScratch = -1;

  int slot = kScratch;
  int width = 0;
  bool per_step = true;
  bool written = false;      // A slot that the kernels store to.
  bool for_product = false;  // Scratch in the weights' dtype. Other scratch has full precision.
  bool summed = false;       // Scratch of [batch, width], to which each step of a chunk adds.
};

// A value that never leaves the loop.
struct LocalValue {
  enum class Role : uint8_t { kState, kOperand, kResult, kStored };
  Role role;
  int width;
};

struct Access {
  bool local = false;
  int index = 0;  // Of the LocalValue or the Array.
  int ahead = 0;  // Steps on from the current one.
  bool operator==(const Access&) const = default;
};

// Inside the loop these index locals, and outside it arrays.
struct MatrixProduct {
  int operand;
  int result;
  ir::Weight weight;
};

// Products that do not depend on each other, if any, and the row-wise work that follows them. A
// barrier or the end of a launch separates it from the next stage.
struct Stage {
  std::vector<MatrixProduct> products;
  RowProgram rows;
};

// Adds transpose(left) * right to a weight's gradient.
struct OuterSum {
  int left;
  int right;
  ir::Weight weight;
};

// Adds an array's sum over the steps, and over the batch too if the slot is a vector.
struct RowSum {
  int array;
  int slot;
};

// Adds each pick of `inner` values to the row of a table that its index names.
struct IndexedSum {
  int values;
  int indices;
  int slot;
  int inner;
};

struct Loop {
  // Move the states in from their first or last slots, and out to the last.
  RowProgram enter, resume, leave;
  // What a step does before its first product. Empty if that is a stage of its own.
  RowProgram head;
  std::vector<Stage> stages;  // Empty if there is no state.
  // The last stage's rows, joined with the next step's head: this saves a barrier or a launch.
  // Empty if the head is.
  RowProgram turn;

  // What a stage runs at every step but the last.
  const RowProgram& rows_of(const Stage& stage) const {
    return &stage == &stages.back() && !turn.empty() ? turn : stage.rows;
  }
};

struct RegisterLoop;

struct Program {
  std::vector<Array> arrays;
  std::vector<LocalValue> locals;
  std::vector<Access> accesses;
  int scalars = 0;
  std::set<ir::Op> operations;  // The element-wise ones.

  std::vector<Stage> setup;  // On one row, once a call.
  std::vector<Stage> before;
  Loop loop;
  std::shared_ptr<const RegisterLoop> registers;  // The same loop, if it has that form too.
  std::vector<Stage> after;
  std::vector<OuterSum> outer_sums;
  std::vector<RowSum> row_sums;
  std::vector<IndexedSum> indexed_sums;
};

// Throws TooLarge.
TENTER_API Program lower(const ir::Graph& graph);

}  // namespace tenter::cuda
