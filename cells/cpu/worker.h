// Interprets a program on some rows of the batch, in scratch memory of its own.
#pragma once

#include <algorithm>
#include <vector>

#include "cells/cpu/panels.h"
#include "cells/cpu/run.h"
#include "cells/cpu/tiling.h"

namespace tenter::cpu {

template <class T>
class Worker {
 public:
  Worker(const Program& program, const Tiling& tiling, const std::vector<Panels<T>>& weights,
         const Arguments& arguments);

  // Takes these rows through all steps.
  void run(int64_t first_row, int64_t end_row);

  // This worker's share of the gradients that are summed over the batch.
  const std::vector<Panels<T>>& sums() const { return sums_; }

 private:
  // The part of the sequence that is in scratch, where its rows lie step after step.
  struct Chunk {
    int64_t first_step = 0;
    int64_t steps = 1;
    int64_t first_row = 0;
    int64_t rows = 1;
  };

  std::array<int64_t, kScopes> scratch_rows() const;
  int64_t scratch_size() const;

  void run_band(int64_t first_row, int64_t rows);
  void run_phase(graph::Phase phase, const Frame<T>& frame, int64_t rows);
  void run_row_wise(const Stage& stage, const Frame<T>& frame, int64_t rows);
  void run_single(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  void multiply(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  void add_outer(const Instruction& instruction, const Frame<T>& frame, int64_t rows);
  template <Write kWrite>
  void transfer(const Instruction& instruction, Matrix<T> scratch);

  const Program& program_;
  const Tiling& tiling_;
  const std::vector<Panels<T>>& weights_;
  const Arguments& arguments_;
  const Kernels<T>& kernels_ = best_kernels<T>();
  Buffer<T> scratch_;
  Frame<T> frame_;
  std::vector<Panels<T>> sums_;
  Chunk chunk_;
};

}  // namespace tenter::cpu
