// The blocks that take some rows through all steps together. Each member keeps a share of the
// weights in its shared memory. A step alternates row programs and products, with a barrier after
// each. The including file defines kLoopThreads, the size of a block.
#pragma once

#include "cells/cuda/kernels/rows.h"

namespace tenter::cuda {

// A cluster, or one block. Each member runs the row programs in full, on its own copy of the
// locals, so only the products need a barrier across blocks.
class ResidentTeam {
 public:
  using Index = int;

  TENTER_DEVICE ResidentTeam(const Call& call, long long row_bytes)
      : free_(shared_memory() + (call.tile_rows * row_bytes)) {
    const long long first_row = static_cast<long long>(block_index() / size()) * call.tile_rows;
    const long long left = call.batch - first_row;
    const int rows = left < call.tile_rows ? static_cast<int>(left) : call.tile_rows;
    rows_ = {0,          call.steps, first_row, rows, thread_index(), kLoopThreads, shared_memory(),
             rank() == 0};
    sync_products();  // No block may write to another that has not started.
  }

  static TENTER_DEVICE int rank() { return cluster_rank(); }
  static TENTER_DEVICE int size() { return cluster_size(); }
  TENTER_DEVICE Rows<Index> at(int step) const { return rows_.at_step(step); }
  TENTER_DEVICE char*& free_memory() { return free_; }

  static TENTER_DEVICE void deliver(Real* result, Real value) {
    if (size() == 1) return store(result, value);
    for (int member = 0; member < size(); ++member) store(in_block(result, member), value);
  }
  static TENTER_DEVICE void sync_rows() { sync_block(); }
  static TENTER_DEVICE void sync_products() { size() == 1 ? sync_block() : sync_cluster(); }

 private:
  Rows<Index> rows_{};
  char* free_;
};

// All blocks of a cooperative launch, with one copy of the locals in global memory.
class GridTeam {
 public:
  using Index = long long;

  TENTER_DEVICE GridTeam(const Call& call, long long /*row_bytes*/) : call_(call) {}

  static TENTER_DEVICE int rank() { return block_index(); }
  static TENTER_DEVICE int size() { return block_count(); }
  TENTER_DEVICE char*& free_memory() { return free_; }

  // Neighbouring warps of work go to different blocks, so that a few rows still use all of them.
  TENTER_DEVICE Rows<Index> at(int step) const {
    Rows<Index> rows = whole_batch(call_, kLoopThreads, step);
    const int warp = (thread_index() / kWarpSize * size()) + rank();
    rows.worker = (warp * kWarpSize) + (thread_index() % kWarpSize);
    return rows;
  }

  static TENTER_DEVICE void deliver(Real* result, Real value) { store(result, value); }
  TENTER_DEVICE void sync_products() { sync_rows(); }
  TENTER_DEVICE void sync_rows() {
    expected_ += size();
    sync_block();
    if (thread_index() == 0) {
      auto* const counter = reinterpret_cast<unsigned*>(call_.zeroed);
      arrive(counter);
      await_arrivals(counter, expected_);
    }
    sync_block();
  }

 private:
  const Call& call_;
  char* free_ = shared_memory();
  unsigned expected_ = 0;
};

}  // namespace tenter::cuda
