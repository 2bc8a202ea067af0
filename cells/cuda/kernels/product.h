// A product inside the loop, with its weight held in the shared memory of a team.
//
// The weight is cut into units: 16 columns by one part of the depth. A warp multiplies a unit by up
// to 8 rows. In each slice of the depth, lane 4g + q loads the q-th 16 bytes of column g, of column
// g + 8 and of row g. That is not the order of depth that mma() is defined in, but a sum does not
// mind the order as long as both sides use the same, and it makes every load 16 bytes wide. The
// weight takes mma()'s 16-wide side, because a batch tile is seldom that tall.
#pragma once

#include "cells/cuda/kernels/rows.h"

namespace tenter::cuda {

// Operand and Result are Locals. The operand's padding makes its parts whole slices.
template <class Operand, class Result, int kDepth, int kWidth, bool kTensorCores>
class Product {
  using T = typename Operand::Element;
  // For lane 4g + q: column g of rows 2q and 2q + 1, then column g + 8 of those.
  using Sums = Array<Real, 4>;

  static constexpr int kLaneDepth = Packet<T>::kCount;
  static constexpr int kSliceDepth = kSliceBytes / sizeof(T);
  static constexpr int kParts = Result::kPartCount;
  static constexpr int kSlices = Operand::kPaddedWidth / kSliceDepth / kParts;
  static constexpr int kUnits = (kWidth + kTileColumns - 1) / kTileColumns * kParts;
  static constexpr int kUnitPackets = kSlices * 2 * kWarpSize;

 public:
  // Loads this block's units. Stored is the format of `weight`, which is [kDepth, kWidth].
  template <class Team, class Stored>
  TENTER_DEVICE Product(Team& team, Global<Stored, false> weight)
      : packets_(reinterpret_cast<Packet<T>*>(team.free_memory())),
        units_((kUnits - team.rank() + team.size() - 1) / team.size()) {
    team.free_memory() +=
        (kUnits + team.size() - 1) / team.size() * kUnitPackets * sizeof(Packet<T>);
    const Rows<int> origin{};
    for (int i = thread_index(); i < units_ * kUnitPackets; i += kLoopThreads) {
      const int unit = (i / kUnitPackets * team.size()) + team.rank();
      const int slice = i % kUnitPackets / (2 * kWarpSize);
      const int column = first_column(unit) + (i % (2 * kWarpSize) / 4);
      const int depth = first_depth(unit) + (slice * kSliceDepth) + (i % 4 * kLaneDepth);
      Packet<T> packet;
      TENTER_UNROLL
      for (int k = 0; k < kLaneDepth; ++k) {
        const bool inside = column < kWidth && depth + k < kDepth;
        packet.items[k] = narrow(inside ? weight.read(origin, 0, depth + k, column) : K(0), T{});
      }
      store(packets_ + i, packet);
    }
    clear_padding(team.at(0));
  }

  template <class Team>
  TENTER_DEVICE void multiply(const Team& team, int step) const {
    using Index = typename Team::Index;
    const Rows<Index> at = team.at(step);
    const int lane = thread_index() % kWarpSize;
    const int tiles = static_cast<int>((at.rows + kTileRows - 1) / kTileRows);
    for (int job = thread_index() / kWarpSize; job < tiles * units_;
         job += kLoopThreads / kWarpSize) {
      const int tile = job < units_ ? 0 : job / units_;
      const int held = job - (tile * units_);
      const int unit = (held * team.size()) + team.rank();
      const Index first_row = Index{tile} * kTileRows;
      const int rows =
          at.rows - first_row < kTileRows ? static_cast<int>(at.rows - first_row) : kTileRows;
      // Rows past the end repeat the last one, and are not delivered.
      const auto operand = [&](int row) {
        return reinterpret_cast<const Packet<T>*>(Operand::address(
                   at, 0, first_row + (row < rows ? row : rows - 1), first_depth(unit))) +
               (lane % 4);
      };
      const Sums sums = sum_unit(packets_ + (held * kUnitPackets) + lane, operand, rows);
      TENTER_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int row = (lane % 4 * 2) + (i % 2);
        const int column = first_column(unit) + (lane / 4) + (i / 2 * 8);
        if (row < rows && column < kWidth) {
          team.deliver(Result::address(at, 0, first_row + row, column, unit % kParts),
                       sums.items[i]);
        }
      }
    }
  }

 private:
  static TENTER_DEVICE int first_column(int unit) { return unit / kParts * kTileColumns; }
  static TENTER_DEVICE int first_depth(int unit) { return unit % kParts * kSlices * kSliceDepth; }

  template <class Index>
  static TENTER_DEVICE void clear_padding(const Rows<Index>& at) {
    constexpr int kPadding = Operand::kPaddedWidth - kDepth;
    if constexpr (kPadding > 0) {
      for (Index i = at.worker; i < at.rows * kPadding; i += at.workers) {
        Operand::write(at, 0, i / kPadding, kDepth + static_cast<int>(i % kPadding), 0);
      }
    }
  }

  template <class RowAddress>
  static TENTER_DEVICE Sums sum_unit(const Packet<T>* weight, RowAddress operand, int rows) {
    if constexpr (kTensorCores) {
      return on_tensor_cores(weight, operand(thread_index() % kWarpSize / 4));
    } else {
      if (rows == 1) return by_multiply_adds<1>(weight, operand);
      if (rows == 2) return by_multiply_adds<2>(weight, operand);
      return rows <= 4 ? by_multiply_adds<4>(weight, operand)
                       : by_multiply_adds<kTileRows>(weight, operand);
    }
  }

  static TENTER_DEVICE Sums on_tensor_cores(const Packet<T>* weight, const Packet<T>* row) {
    const auto words = [](const Packet<T>* packet) {
      return load(reinterpret_cast<const Packet<unsigned>*>(packet));
    };
    Sums first{};  // Two chains, so that one mma() need not wait for the other.
    Sums second{};
    TENTER_UNROLL_4
    for (int slice = 0; slice < kSlices; ++slice, weight += 2 * kWarpSize, row += 4) {
      const auto [low] = words(weight);
      const auto [high] = words(weight + kWarpSize);
      const auto [x] = words(row);
      mma(first, {{low[0], high[0], low[1], high[1]}}, {{x[0], x[1]}}, T{});
      mma(second, {{low[2], high[2], low[3], high[3]}}, {{x[2], x[3]}}, T{});
    }
    TENTER_UNROLL
    for (int i = 0; i < 4; ++i) first.items[i] += second.items[i];
    return first;
  }

  template <int kRows, class RowAddress>
  static TENTER_DEVICE Sums by_multiply_adds(const Packet<T>* weight, RowAddress operand) {
    Array<Real, 2 * kRows> partial{};
    TENTER_UNROLL_2
    for (int slice = 0; slice < kSlices; ++slice, weight += 2 * kWarpSize) {
      const auto [low] = load(weight);
      const auto [high] = load(weight + kWarpSize);
      TENTER_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const auto [x] = load(operand(row) + (slice * 4));
        Real& with_low = partial.items[row];
        Real& with_high = partial.items[kRows + row];
        TENTER_UNROLL
        for (int k = 0; k < kLaneDepth; ++k) {
          with_low = Fma(widen(low[k]), widen(x[k]), with_low);
          with_high = Fma(widen(high[k]), widen(x[k]), with_high);
        }
      }
    }
    Sums sums{};
    TENTER_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      Real sum = partial.items[i];
      sum += shuffle_xor(sum, 1);
      sum += shuffle_xor(sum, 2);
      if (i % kRows / 2 == thread_index() % 4) sums.items[(i / kRows * 2) + (i % kRows % 2)] = sum;
    }
    return sums;
  }

  Packet<T>* packets_;
  int units_;
};

}  // namespace tenter::cuda
