// Runs a program on some rows of the batch, in scratch memory of its own.
#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "cells/cpu/run.h"
#include "cells/cpu/sums.h"
#include "cells/cpu/tiling.h"
#include "cells/cpu/weights.h"

namespace tenter::cpu {

template <class T>
class Worker {
 public:
  Worker(const Program& program, const Tiling& tiling, const Weights<T>& weights,
         const Arguments& arguments);

  // Takes these rows through all steps. With lengths they come longest first, and without they are
  // neighbours. Only the gradient of a table allocates.
  void run(std::span<const int64_t> rows);

  // The same in three parts, for rows that fit into one band and have no lengths. Between runs of
  // steps, the states stay in scratch.
  void load_states(std::span<const int64_t> rows);
  void run_more_steps();
  void store_states();

  // Only deliver_sums() may follow, which needs no weights. The thread's next worker gets that
  // memory while it is cached.
  void free_scratch() { scratch_ = {}; }

  // Adds this worker's share of the gradients that are summed over the batch to their slots.
  void deliver_sums(int threads);

 private:
  // The part of the sequence that is in scratch, where its rows lie step after step.
  struct Chunk {
    int64_t first_step = 0;
    int64_t steps = 1;
    std::span<const int64_t> rows;
  };

  // The rows that a row-wise stage has in hand, and which of a stage's threads has them.
  struct Tile {
    int64_t first_row;
    int64_t rows;
    int thread;
  };

  std::array<int64_t, kScopes> scratch_rows() const;
  int64_t scratch_size() const;
  int64_t transposed_stride() const {
    return round_up(tiling_.band_rows * tiling_.chunk_steps, kColumnAlignment) | kColumnAlignment;
  }

  int64_t length(int64_t row) const {
    return arguments_.lengths.empty() ? arguments_.steps : arguments_.lengths[row];
  }
  // One row of the batch in a slot, step by step.
  Matrix<T> steps_of(int slot, int first_column, int64_t row) const;
  // The same for a source or sink, from the chunk's first step on.
  Matrix<T> chunk_of(int slot, int first_column, int64_t row) const;
  Matrix<T> chunk_of(const Instruction& instruction, int64_t row) const {
    return chunk_of(instruction.index, instruction.slot_column, row);
  }

  void run_band(std::span<const int64_t> rows);
  void store_state_of(int64_t position);
  void run_chunk();
  // Whether it has one row, and only machine code and products that keep nothing for a chunk.
  bool needs_no_chunks() const;
  void run_without_chunks();
  void clear_padding(std::span<const int64_t> rows);
  void run_stages(const std::vector<Stage>& stages, const Frame<T>& frame, int64_t rows);
  void run_compiled(const Stage& stage, int64_t steps);
  void call(const Stage& stage, Tile tile, int64_t steps);
  void call_and_sum(const Stage& stage, Tile tile, int64_t steps, Pointer* pointers);
  void aim(const Stage& stage, Tile tile, Pointer* pointers) const;
  void run_row_wise(const Stage& stage, const Frame<T>& frame, int64_t rows);
  void run_single(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  void access_slot(const Instruction& instruction, const Frame<T>& frame, Tile tile);
  void multiply_row(const Instruction& product, const Frame<T>& frame);
  void multiply(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  void add_outer(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  void transfer(const Instruction& instruction, Matrix<T> slot, Matrix<T> scratch, int64_t rows);
  void transfer_chunk(const Instruction& instruction, Matrix<T> scratch);

  const Program& program_;
  const Tiling& tiling_;
  const Weights<T>& weights_;
  const Arguments& arguments_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Buffer<T> scratch_;
  Buffer<T> transposed_;  // The left operand of a kAddOuter.
  Frame<T> frame_;
  std::vector<PackedWeight<T>> weight_sums_;
  // One of each for every thread of a stage, thread after thread.
  std::vector<RowSum<T>> row_sums_;
  std::vector<TableSum<T>> table_sums_;
  std::vector<Pointer> pointers_;
  Chunk chunk_;
  int64_t step_ = 0;  // Within the chunk. It is 0 outside the loop.
  bool needs_no_chunks_ = needs_no_chunks();
  bool is_aimed_ = false;  // Every pointer has been set for the band that is in scratch.
  // Each step takes the strips in the other order, and so begins with those that are still cached.
  bool backwards_ = false;
};

}  // namespace tenter::cpu
