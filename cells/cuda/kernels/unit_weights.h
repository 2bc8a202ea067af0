// How a UnitTeam reads and keeps its weights: in pairs of packets, one pair to a lane.
#pragma once

#include "cells/cuda/kernels/unit_teams.h"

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

// Of a lane, among those of its warp.
TENTER_DEVICE Pair load_pair(const Words* own) { return {{load(own), load(own + kWarpSize)}}; }
TENTER_DEVICE void store_pair(Words* own, const Pair& pair) {
  store(own, pair.items[0]);
  store(own + kWarpSize, pair.items[1]);
}

TENTER_DEVICE Pair in_order_of_mma(const Pair& pair) {
  const auto [low] = pair.items[0];
  const auto [high] = pair.items[1];
  return {{{{low[0], high[0], low[1], high[1]}}, {{low[2], high[2], low[3], high[3]}}}};
}

template <class T>
TENTER_DEVICE Real dot(const Words& weights, const Words& operand, Real sum) {
  const auto [a] = with_bits_of<Packet<T>>(weights);
  const auto [b] = with_bits_of<Packet<T>>(operand);
  TENTER_UNROLL
  for (int k = 0; k < Packet<T>::kCount; ++k) sum = Fma(widen(a[k]), widen(b[k]), sum);
  return sum;
}

// Those that meet a packet of the operand, for a unit's column in one piece of the result. Stored
// is the format of `weight`, which is [depth, width].
template <class Team, class Sent, class Stored>
TENTER_DEVICE Words read_weights(Global<Stored, false> weight, int packet, int piece, int unit) {
  using T = typename Sent::Element;
  const Rows<int> origin{};
  const int at = packet * Packet<T>::kCount;
  const int sender = (at / (kGroupUnits * Sent::kPieces) * kGroupUnits) + (at % kGroupUnits);
  const int depth = (digit(at, kGroupUnits, Sent::kPieces) * Team::kUnits) + sender;
  const int column = (piece * Team::kUnits) + unit;
  Packet<T> weights;
  TENTER_UNROLL
  for (int k = 0; k < Packet<T>::kCount; ++k) {
    const bool inside = unit < Team::kUnits && sender + k < Team::kUnits;
    weights.items[k] = narrow(inside ? weight.read(origin, 0, depth + k, column) : K(0), T{});
  }
  return with_bits_of<Words>(weights);
}

// The weights that stay in a thread's registers.
template <int kCount>
class HeldPairs {
 public:
  // They move up as in a queue, because unrolled, the loads would need more registers than are
  // left.
  template <class Read>
  TENTER_DEVICE void fill(Read read) {
    TENTER_UNROLL_2
    for (int pair = 0; pair < kCount; ++pair) {
      const Pair last = read(pair);
      TENTER_UNROLL
      for (int i = 0; i < kCount; ++i)
        pairs_.items[i] = i + 1 < kCount ? pairs_.items[i + 1] : last;
    }
  }
  TENTER_DEVICE Pair operator[](int pair) const { return pairs_.items[pair]; }

 private:
  Array<Pair, (kCount > 0 ? kCount : 1)> pairs_{};
};

}  // namespace tenter::cuda
