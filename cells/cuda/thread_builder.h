// Builds one thread program, by evaluating a step at the columns that the thread owns.
#pragma once

#include <exception>
#include <map>
#include <utility>
#include <vector>

#include "cells/cuda/register_loop.h"

namespace tenter::cuda {

// The step needs what no thread program can do.
struct NeedsStages : std::exception {};

// Columns that a thread has, and its place among the threads that have the same.
struct OwnedColumns {
  std::vector<Column> columns;
  Column copy;
};

// By nest: whether lanes share a sum. All programs of a step have to agree, or their copies of a
// state would round apart.
using SumOrders = std::map<loops::NestId, bool>;

// Every function throws NeedsStages.
class ThreadBuilder {
 public:
  // A thread for each of `units` hidden units.
  ThreadBuilder(const StepWork& step, int units, SumOrders& orders);
  // A thread for some of `width` columns.
  ThreadBuilder(const StepWork& step, int width, const Tiling& tiling, SumOrders& orders);

  // Of a value that is `width` wide, for a thread that has a unit.
  OwnedColumns unit_columns(int width) const;
  // Of the tiled value after a reduction along an axis that lies in a warp.
  OwnedColumns tiled_columns(ir::Along reduced = {}) const;

  int value(loops::NestId id, const Column& column);
  int state(int number, const Column& column);
  ThreadProgram& program() { return program_; }

  // Adds the update of each state that has been read, and of those that the updates read.
  ThreadProgram finish() &&;

 private:
  int add(Value value);
  int read(const loops::Nest& nest, size_t load, const Column& turn);
  int build(loops::NestId id, const Column& column);
  int read_piece(const loops::Nest& cat, const Column& column);
  int read_result(loops::NestId id, const Column& column);
  int reduce(loops::NestId id, const Column& column);
  int join_terms(const loops::Nest& nest, const Column& start, const std::vector<Column>& turns);
  bool lanes_can_share(const loops::Nest& nest, const Column& column) const;
  bool depends_on(const Column& column, int position) const;

  const StepWork& step_;
  SumOrders& orders_;
  int units_ = 0;
  int width_ = 0;
  Tiling tiling_;
  // By digit of the tiling, unless one thread has all its values: the thread's own, and how many
  // threads lie between two of its values.
  std::vector<Column> digits_;
  std::vector<int> strides_;
  Positions positions_;
  Column counter_;
  ThreadProgram program_;
  std::map<std::pair<loops::NestId, Column>, int> known_;
  std::map<std::pair<int, Column>, int> states_;
  std::map<loops::NestId, int> exchanges_;
};

}  // namespace tenter::cuda
