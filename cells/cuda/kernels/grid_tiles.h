// A warp's share of a GridProduct, with and without tensor cores.
#pragma once

#include "cells/cuda/kernels/unit_weights.h"

// Offsets on the chip fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

// A warp's sums, for kColumnTiles of 16 columns and kRowTiles of 8 rows. A pair of weights is a
// slice of a tile of columns. Here a turn is a slice too, and lane 4g + q has its q-th packet.
template <class T, int kColumnTiles, int kRowTiles>
class TensorCoreTiles {
 public:
  static constexpr int kTurnsPerSlice = 1;

  // Of the weights that a lane stores in each half of a pair.
  static TENTER_DEVICE int stored_packet() { return digit(thread_index(), 1, 4); }
  static TENTER_DEVICE int stored_column() { return digit(thread_index(), 4, 8); }
  // Of the operand. In this order, mma() leaves rows q and q + 4 with lane 4g + q.
  static TENTER_DEVICE int packet() { return stored_packet(); }
  static TENTER_DEVICE int row() {
    return digit(thread_index(), 8, 4) + (digit(thread_index(), 4, 2) * kGroupRows);
  }

  template <class Weights>
  TENTER_DEVICE void add(int turn, const Weights& weights, const Array<Words, kRowTiles>& rows,
                         int /*row_tiles*/) {
    TENTER_UNROLL
    for (int m = 0; m < kColumnTiles; ++m) {
      const Pair pair = weights.own_pair((turn * kColumnTiles) + m);
      TENTER_UNROLL
      for (int i = 0; i < 2 * kRowTiles; ++i) {
        const int half = i / kRowTiles;
        const int n = i % kRowTiles;
        const auto [a] = pair.items[half];
        const auto [x] = rows.items[n];
        mma(sums_.items[n].items[m], {{a[0], a[1], a[2], a[3]}}, {{x[2 * half], x[(2 * half) + 1]}},
            T{});
      }
    }
  }

  // Calls visit(row, column, sum), which count from the lane's first.
  static TENTER_DEVICE int first_row() { return stored_packet(); }
  static TENTER_DEVICE int first_column() { return stored_column(); }
  template <class Visit>
  TENTER_DEVICE void each_sum(int n, Visit visit) const {
    TENTER_UNROLL
    for (int i = 0; i < 4 * kColumnTiles; ++i) {
      visit(i % 2 * kGroupRows, i / 2 * 8, sums_.items[n].items[i / 4].items[i % 4]);
    }
  }

 private:
  Array<Array<Array<float, 4>, kColumnTiles>, kRowTiles> sums_{};
};

// The same without tensor cores. A turn is one packet, and lane 4g + q has row g of each tile, with
// every fourth column from q on.
template <class T, int kColumnTiles, int kRowTiles>
class MultiplyAddTiles {
 public:
  static constexpr int kTurnsPerSlice = 4;

  static TENTER_DEVICE int stored_packet() { return digit(thread_index(), 8, 4); }
  static TENTER_DEVICE int stored_column() { return digit(thread_index(), 1, 8); }
  static TENTER_DEVICE int packet() { return 0; }
  static TENTER_DEVICE int row() { return digit(thread_index(), 4, 8); }

  template <class Weights>
  TENTER_DEVICE void add(int turn, const Weights& weights, const Array<Words, kRowTiles>& rows,
                         int row_tiles) {
    const Words* const first = weights.shared_pair(turn / 4 * kColumnTiles) +
                               (digit(turn, 1, 4) * 8) + digit(thread_index(), 1, 4);
    Array<Words, 4 * kColumnTiles> columns;
    TENTER_UNROLL
    for (int j = 0; j < 4 * kColumnTiles; ++j) {
      columns.items[j] = load(first + (j / 2 * kWarpSize) + (j % 2 * 4));
    }
    TENTER_UNROLL
    for (int n = 0; n < kRowTiles; ++n) {
      if (n >= row_tiles) break;
      TENTER_UNROLL
      for (int j = 0; j < 4 * kColumnTiles; ++j) {
        Real& sum = sums_.items[n].items[j];
        sum = dot<T>(columns.items[j], rows.items[n], sum);
      }
    }
  }

  static TENTER_DEVICE int first_row() { return row(); }
  static TENTER_DEVICE int first_column() { return digit(thread_index(), 1, 4); }
  template <class Visit>
  TENTER_DEVICE void each_sum(int n, Visit visit) const {
    TENTER_UNROLL
    for (int j = 0; j < 4 * kColumnTiles; ++j) {
      visit(0, 4 * j, sums_.items[n].items[j]);
    }
  }

 private:
  Array<Array<Real, 4 * kColumnTiles>, kRowTiles> sums_{};
};

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
