// What a thread of a UnitTeam gets from an operand: its own unit's columns of a product, or the
// total of a row.
//
// A product takes the depth in slices of 128 bytes. For each slice and each piece of the result,
// lane 4g + q keeps the q-th 16 bytes of both halves of unit g's column: a pair of packets.
#pragma once

#include "cells/cuda/kernels/unit_teams.h"

// Offsets on the chip fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

// As words, or the compiler would give each 16-bit number a register of its own.
using Words = Packet<unsigned>;
using Pair = Array<Words, 2>;

template <class To, class From>
TENTER_DEVICE To with_bits_of(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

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
      const auto x = load(reinterpret_cast<const Packet<T>*>(first + (row * stride)) + (half * 4));
      TENTER_UNROLL
      for (int piece = 0; piece < kPieces; ++piece) {
        Real& sum = sums_.items[(piece * kChains) + (((2 * slice) + half) % kChains)].items[row];
        sum = dot(with_bits_of<Packet<T>>(weights.items[piece].items[half]), x, sum);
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
  static TENTER_DEVICE Real dot(const Packet<T>& weights, const Packet<T>& x, Real sum) {
    TENTER_UNROLL
    for (int k = 0; k < Packet<T>::kCount; ++k) {
      sum = Fma(widen(weights.items[k]), widen(x.items[k]), sum);
    }
    return sum;
  }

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
  using Results = Array<Array<Real, kPieces>, Team::kTiles>;
  static constexpr int kPairs = Sent::kSlices * kPieces;
  static constexpr int kStride = Team::template kRowStride<Sent>;

 public:
  // Stored is the format of `weight`, which is [depth, width].
  template <class Stored>
  TENTER_DEVICE explicit UnitProduct(Global<Stored, false> weight) {
    TENTER_UNROLL_2
    for (int pair = kHeld + Team::row_warp(); pair < kPairs; pair += Team::kRowWarps) {
      const Pair both = read_pair(weight, pair);
      store(in_shared_memory(pair), both.items[0]);
      store(in_shared_memory(pair) + kWarpSize, both.items[1]);
    }
    // They move up as in a queue, because unrolled, the loads would need more registers than are
    // left.
    TENTER_UNROLL_2
    for (int pair = 0; pair < kHeld; ++pair) {
      const Pair both = read_pair(weight, pair);
      TENTER_UNROLL
      for (int i = 0; i < kHeld; ++i) held_.items[i] = i + 1 < kHeld ? held_.items[i + 1] : both;
    }
  }

  // Only the first kRows of each tile have to be right.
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
    const Rows<int> origin{};
    const int column = (pair % kPieces * Team::kUnits) + Team::unit();
    Pair both;
    TENTER_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int at = ((pair / kPieces * 8) + (half * 4) + Team::row_in_tile()) * Packet<T>::kCount;
      const int piece = digit(at, kGroupUnits, Sent::kPieces);
      const int unit = (at / (kGroupUnits * Sent::kPieces) * kGroupUnits) + (at % kGroupUnits);
      Packet<T> packet;
      TENTER_UNROLL
      for (int k = 0; k < Packet<T>::kCount; ++k) {
        const bool inside = Team::has_unit() && unit + k < Team::kUnits;
        const int depth = (piece * Team::kUnits) + unit + k;
        packet.items[k] = narrow(inside ? weight.read(origin, 0, depth, column) : K(0), T{});
      }
      both.items[half] = with_bits_of<Words>(packet);
    }
    if constexpr (kTensorCores) {
      // In the order of mma()'s registers.
      const auto [low] = both.items[0];
      const auto [high] = both.items[1];
      return {{{{low[0], high[0], low[1], high[1]}}, {{low[2], high[2], low[3], high[3]}}}};
    } else {
      return both;
    }
  }

  // Of the chunk that starts at `first`. Only a slice whose number is a constant may have held
  // pairs.
  template <bool kMayBeHeld, class Sums>
  TENTER_DEVICE void add_slice(Array<Sums, Team::kTiles>& sums, int first, int slice,
                               const char* rows) const {
    Array<Pair, kPieces> weights;
    TENTER_UNROLL
    for (int piece = 0; piece < kPieces; ++piece) {
      const int pair = ((first + slice) * kPieces) + piece;
      if (kMayBeHeld && pair < kHeld) {
        weights.items[piece] = held_.items[pair];
      } else {
        weights.items[piece] = {
            {load(in_shared_memory(pair)), load(in_shared_memory(pair) + kWarpSize)}};
      }
    }
    TENTER_UNROLL
    for (int tile = 0; tile < Team::kTiles; ++tile) {
      sums.items[tile].add(
          slice, weights, rows + start_ + (slice * kUnitSliceBytes) + (tile * kGroupRows * kStride),
          kStride);
    }
  }

  // With kAtOnce, the slices whose weights are all in shared memory go through a loop, so many at a
  // time. That keeps the assembler from loading so far ahead that it spills.
  template <class Sums, int kAtOnce = Sent::kChunk>
  TENTER_DEVICE Results sum(const Team& team) const {
    constexpr int kRolled = (Sent::kChunk - ((kHeld + kPieces - 1) / kPieces)) / kAtOnce * kAtOnce;
    Array<Sums, Team::kTiles> sums;
    team.template each_chunk<Sent>([&](int first, const char* rows) {
      TENTER_UNROLL
      for (int i = 0; i < Sent::kChunk - kRolled; ++i) add_slice<(kHeld > 0)>(sums, first, i, rows);
      TENTER_NO_UNROLL
      for (int done = Sent::kChunk - kRolled; done < Sent::kChunk; done += kAtOnce) {
        TENTER_UNROLL
        for (int i = 0; i < kAtOnce; ++i)
          add_slice<false>(sums, first + done, i, rows + (done * kUnitSliceBytes));
      }
    });
    Results results;
    TENTER_UNROLL
    for (int i = 0; i < Team::kTiles * kPieces; ++i) {
      results.items[i / kPieces].items[i % kPieces] = sums.items[i / kPieces].total(i % kPieces);
    }
    return results;
  }

  int start_ = kept_in_register((Team::first_row_of(0) * kStride) +
                                (kTensorCores ? TensorCoreSums<T, kPieces>::start(kStride)
                                              : MultiplyAddSums<T, kPieces, 1>::start(kStride)));
  Array<Pair, (kHeld > 0 ? kHeld : 1)> held_{};
};

// The sum or the maximum of the thread's row. Every warp takes the terms in one order, so all get
// the same bits.
template <class Sent, bool kIsMaximum, class Team>
TENTER_DEVICE Real row_total(const Team& team, int tile) {
  constexpr int kPackets = Team::kTeamGroups * Sent::kGroupBytes / 16;
  constexpr int kUnitLanes = (kGroupUnits - 1) * kGroupRows;
  const int row = Team::first_row_of(tile) + Team::row_in_tile();
  const auto* const packets = reinterpret_cast<const Packet<Real>*>(
      team.received() + (row * Team::kRowBytes) + Sent::kOffset);
  const auto join = [](Real a, Real b) { return kIsMaximum ? larger(a, b) : a + b; };
  Real total = kIsMaximum ? -infinity() : 0;
  TENTER_UNROLL_4
  for (int first = 0; first < kPackets; first += kGroupUnits) {
    const int i = first + Team::unit_in_group();
    if (kPackets % kGroupUnits != 0 && i >= kPackets) break;
    const auto [terms] = load(packets + i);
    Real part = terms[0];
    TENTER_UNROLL
    for (int k = 1; k < Packet<Real>::kCount; ++k) part = join(part, terms[k]);
    total = join(total, part);
  }
  return kIsMaximum ? warp_max<kUnitLanes>(total) : warp_sum<kUnitLanes>(total);
}

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
