// Builds the body of one loop over columns, from the nests of a stage.
#pragma once

#include <map>
#include <span>
#include <utility>

#include "cells/cuda/row_program.h"

namespace tenter::cuda {

// In one row program. NVRTC needs many seconds for this many; a layer-norm LSTM's backward has
// about 500.
inline constexpr int kMaxValues = 20'000;

class LoopBuilder {
 public:
  // `budget` counts down the values that the kernel may still compute.
  LoopBuilder(std::span<const loops::Nest> nests, int width, int& budget);

  Positions& positions() { return positions_; }
  const Column& counter() const { return counter_; }

  // The number of the value that a nest has at `column`, which lies between two of its cuts. Each
  // is built once. Throws TooLarge.
  int value(loops::NestId id, const Column& column);
  // What a nest's load reads in turn number `turn` of the nest's loops.
  int read(const loops::Nest& nest, size_t load, const Column& turn);
  // The place along the nest's axis that number `column` of its indices names.
  Column place(const loops::Nest& nest, const Column& column);

  // Gives `loop` its width, positions and values.
  ColumnLoop finish(ColumnLoop loop) &&;

 private:
  int build(loops::NestId id, const Column& column);
  int read_piece(const loops::Nest& cat, Column column);
  int read_picked(const loops::Nest& gather, const Column& column);

  std::span<const loops::Nest> nests_;
  int width_;
  int& budget_;
  Positions positions_;
  Column counter_;
  std::vector<Value> values_;
  std::map<std::pair<loops::NestId, Column>, int> known_;
};

}  // namespace tenter::cuda
