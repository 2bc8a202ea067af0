// What a thread of a UnitTeam gets from an operand: its own unit's columns of a product, or the
// total of a row.
//
// A product takes the depth in slices of 128 bytes. For each slice and each piece of the result,
// lane 4g + q keeps the q-th 16 bytes of both halves of unit g's column: a pair of packets.
#pragma once

#include "cells/cuda/kernels/unit_weights.h"

// Offsets on the chip fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

template <int kRows>
struct RowCount {};

// Sums that need not wait for each other. Several results are such chains already.
constexpr int chains_for(int results) { return results < 4 ? 4 / results : 1; }

// mma() gets the two halves of 8 units on its 16-wide side, and those of 4 rows on the other. Where
// the halves match, lane 4g + q finds the two parts of unit g in row q.
template <class T, int kPieces>
class TensorCoreSums {
  static constexpr int kChains = chains_for(kPieces);

 public:
  // Where in a tile's slice the thread starts to read.
  static TENTER_DEVICE int start(int stride) {
    return (digit(thread_index(), 8, kGroupRows) * stride) + (digit(thread_index(), 1, 8) * 16);
  }

  TENTER_DEVICE void add(int slice, const Array<Pair, kPieces>& weights, const char* first,
                         int /*stride*/) {
    const auto [x] = load(reinterpret_cast<const Words*>(first));
    TENTER_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      TENTER_UNROLL
      for (int i = 0; i < 2; ++i) {
        const auto [a] = weights.items[piece].items[i];
        mma(sums_.items[(piece * kChains) + (((2 * slice) + i) % kChains)],
            {{a[0], a[1], a[2], a[3]}}, {{x[2 * i], x[(2 * i) + 1]}}, T{});
      }
    }
  }

  TENTER_DEVICE Real total(int piece) const {
    const auto* const chains = sums_.items + (piece * kChains);
    Real sum = chains[0].items[0] + chains[0].items[3];
    TENTER_UNROLL
    for (int i = 1; i < kChains; ++i) sum += chains[i].items[0] + chains[i].items[3];
    return sum;
  }

 private:
  Array<Array<float, 4>, kPieces * kChains> sums_{};
};

// Of the first kRows of a tile.
template <class T, int kPieces, int kRows>
class MultiplyAddSums {
  static constexpr int kChains = chains_for(kPieces * kRows);

 public:
  static TENTER_DEVICE int start(int /*stride*/) { return digit(thread_index(), 1, 4) * 16; }

  TENTER_DEVICE void add(int slice, const Array<Pair, kPieces>& weights, const char* first,
                         int stride) {
    TENTER_UNROLL
    for (int i = 0; i < 2 * kRows; ++i) {
      const int half = i / kRows;
      const int row = i % kRows;
      const Words x = load(reinterpret_cast<const Words*>(first + (row * stride)) + (half * 4));
      TENTER_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        Real& sum = sums_.items[(piece * kChains) + (((2 * slice) + half) % kChains)].items[row];
        sum = dot<T>(weights.items[piece].items[half], x, sum);
      }
    }
  }

  // The four lanes of a unit add up their quarters, such that lane q is left with row q.
  TENTER_DEVICE Real total(int piece) const {
    const auto of_row = [&](int row) {
      Real sum = sums_.items[piece * kChains].items[row % kRows];
      TENTER_UNROLL
      for (int i = 1; i < kChains; ++i)
        sum += sums_.items[(piece * kChains) + i].items[row % kRows];
      return sum;
    };
    const Real low = trade(of_row(0), of_row(1), 1);
    return trade(low, kRows > 2 ? trade(of_row(2), of_row(3), 1) : low, 2);
  }

 private:
  // Of two lanes, the lower gets the sum of their `first`, and the upper that of their `second`.
  static TENTER_DEVICE Real trade(Real first, Real second, int lanes) {
    const bool is_upper = (thread_index() & lanes) != 0;
    return (is_upper ? second : first) + shuffle_xor(is_upper ? first : second, lanes);
  }

  Array<Array<Real, kRows>, kPieces * kChains> sums_{};
};

// The result has kPieces. The first kHeld pairs stay in registers, and the rest kOffset bytes into
// shared memory.
template <class Team, class Sent, int kPieces, int kHeld, int kOffset, bool kTensorCores>
class UnitProduct {
  using T = typename Sent::Element;
  using Results = Array<Array<Real, kPieces>, 1>;
  static constexpr int kPairs = Sent::kSlices * kPieces;
  static constexpr int kStride = Team::kRowBytes;

 public:
  // Stored is the format of `weight`, which is [depth, width].
  template <class Stored>
  TENTER_DEVICE explicit UnitProduct(Global<Stored, false> weight) {
    TENTER_UNROLL_2
    for (int pair = kHeld; pair < kPairs; ++pair) {
      store_pair(in_shared_memory(pair), read_pair(weight, pair));
    }
    held_.fill([&](int pair) { return read_pair(weight, pair); });
  }

  // Only the first kRows have to be right.
  template <int kRows>
  TENTER_DEVICE Results multiply(const Team& team, RowCount<kRows> /*rows*/) const {
    if constexpr (kTensorCores) {
      return sum<TensorCoreSums<T, kPieces>>(team);
    } else {
      return sum<MultiplyAddSums<T, kPieces, kRows>, (kPieces + kRows <= 3 ? 2 : 1)>(team);
    }
  }

 private:
  static TENTER_DEVICE Words* in_shared_memory(int pair) {
    constexpr int kPairBytes = sizeof(Pair) * kWarpSize;
    char* const first = shared_memory() + kOffset + (Team::lane() * 16) +
                        (Team::group_in_block() * (kPairs - kHeld) * kPairBytes);
    return reinterpret_cast<Words*>(first + ((pair - kHeld) * kPairBytes));
  }

  template <class Stored>
  static TENTER_DEVICE Pair read_pair(Global<Stored, false> weight, int pair) {
    Pair both;
    TENTER_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int packet = (pair / kPieces * 8) + (half * 4) + Team::row_in_tile();
      both.items[half] = read_weights<Team, Sent>(weight, packet, pair % kPieces, Team::unit());
    }
    return kTensorCores ? in_order_of_mma(both) : both;
  }

  // Of those from `first` on. Only a slice whose number is a constant may have held pairs.
  template <bool kMayBeHeld, class Sums>
  TENTER_DEVICE void add_slice(Sums& sums, const Team& team, int first, int slice) const {
    Array<Pair, kPieces> weights;
    TENTER_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int pair = ((first + slice) * kPieces) + piece;
      weights.items[piece] =
          kMayBeHeld && pair < kHeld ? held_[pair] : load_pair(in_shared_memory(pair));
    }
    const char* const rows = team.received() + Sent::kOffset + (first * kUnitSliceBytes);
    sums.add(slice, weights, rows + start_ + (slice * kUnitSliceBytes), kStride);
  }

  // With kAtOnce, the slices whose weights are all in shared memory go through a loop, so many at a
  // time. That keeps the assembler from loading so far ahead that it spills.
  template <class Sums, int kAtOnce = Sent::kSlices>
  TENTER_DEVICE Results sum(const Team& team) const {
    constexpr int kRolled = (Sent::kSlices - ((kHeld + kPieces - 1) / kPieces)) / kAtOnce * kAtOnce;
    Sums sums;
    TENTER_UNROLL
    for (int i = 0; i < Sent::kSlices - kRolled; ++i) add_slice<(kHeld > 0)>(sums, team, 0, i);
    TENTER_NO_UNROLL
    for (int done = Sent::kSlices - kRolled; done < Sent::kSlices; done += kAtOnce) {
      TENTER_UNROLL
      for (int i = 0; i < kAtOnce; ++i) add_slice<false>(sums, team, done, i);
    }
    Results results;
    TENTER_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) results.items[0].items[piece] = sums.total(piece);
    return results;
  }

  int start_ = kept_in_register(kTensorCores ? TensorCoreSums<T, kPieces>::start(kStride)
                                             : MultiplyAddSums<T, kPieces, 1>::start(kStride));
  HeldPairs<kHeld> held_;
};

// The sum or the maximum of the thread's row. Every warp takes the terms in one order, so all get
// the same bits.
template <class Sent, bool kIsMaximum, class Team>
TENTER_DEVICE Real row_total(const Team& team, int tile) {
  constexpr int kPackets = Team::kTeamGroups * Sent::kGroupBytes / 16;
  constexpr int kUnitLanes = (kGroupUnits - 1) * kGroupRows;
  const int row = Team::first_row_of(tile) + Team::row_in_tile();
  const auto join = [](Real a, Real b) { return kIsMaximum ? larger(a, b) : a + b; };
  Real total = kIsMaximum ? -infinity() : 0;
  TENTER_UNROLL_4
  for (int first = 0; first < kPackets; first += kGroupUnits) {
    const int i = first + Team::unit_in_group();
    if (kPackets % kGroupUnits != 0 && i >= kPackets) break;
    const auto [terms] = load(team.template packet<Sent>(row, i));
    Real part = terms[0];
    TENTER_UNROLL
    for (int k = 1; k < Packet<Real>::kCount; ++k) part = join(part, terms[k]);
    total = join(total, part);
  }
  return kIsMaximum ? warp_max<kUnitLanes>(total) : warp_sum<kUnitLanes>(total);
}

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
