// A UnitTeam of any blocks of a cooperative launch. Its counter, its two copies of the operands and
// its blocks' mail lie in global memory.
//
// In a copy, the same 16 bytes of all rows lie side by side, so that a warp reads whole cache lines
// straight into its registers.
#pragma once

#include "cells/cuda/kernels/unit_teams.h"

// Offsets within a team's memory fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

template <class Shape>
class GridUnitTeam : public UnitTeam<Shape> {
  using Base = UnitTeam<Shape>;
  static constexpr int kCopyBytes = Base::kRows * Shape::kRowBytes;
  static constexpr int kMailStart = kCounterBytes + (2 * kCopyBytes);
  static constexpr long long kTeamBytes = kMailStart + (Shape::kBlocks * Shape::kMailBytes);

 public:
  TENTER_DEVICE explicit GridUnitTeam(const Call& call)
      : Base(call), memory_(call.zeroed + (Base::number() * kTeamBytes)) {}

  static TENTER_DEVICE void start() { sync_block(); }
  static TENTER_DEVICE void finish() {}

  template <class Sent, int kBarrier>
  TENTER_DEVICE void send(int tile, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    using T = typename Sent::Element;
    constexpr int kCount = Packet<T>::kCount;
    constexpr int kPieceStride = kGroupUnits * Base::kRows;
    const int unit = Base::unit_in_group();
    const int row = Base::first_row_of(0) + Base::row_in_tile();
    T* const first = packet<Sent>(0, 0)->items +
                     pinned((Base::group() * Sent::kPieces * kPieceStride) +
                            (((unit / kCount * Base::kRows) + row) * kCount) + (unit % kCount));
    TENTER_UNROLL
    for (int piece = 0; piece < Sent::kPieces; ++piece) {
      store(first + (piece * kPieceStride) + (tile * kGroupRows * kCount),
            narrow(Base::has_unit() ? pieces.items[piece] : neutral, T{}));
    }
  }
  template <int kBarrier, int kGroupBytes>
  TENTER_DEVICE void arrive() {
    expected_ += Shape::kBlocks;
    sync_block();
    if (thread_index() == 0) cuda::arrive(counter());
  }
  template <int kBarrier>
  TENTER_DEVICE void wait(int /*step*/) {
    if (thread_index() == 0) await_arrivals(counter(), expected_);
    sync_block();
  }
  TENTER_DEVICE void next_step() { copy_ = kCopyBytes - copy_; }

  template <class Sent>
  TENTER_DEVICE Packet<typename Sent::Element>* packet(int row, int index) const {
    char* const first = memory_ + kCounterBytes + copy_ + (Sent::kOffset * Base::kRows);
    return reinterpret_cast<Packet<typename Sent::Element>*>(first) + (index * Base::kRows) + row;
  }

  // A letter is a number and a stamp in one word, so it needs no fence. The next letter to the same
  // place is posted after a later barrier, at which the reader arrives with this one in hand.
  TENTER_DEVICE void post(int block, int place, float number) const {
    store_relaxed(mail(block) + place,
                  (static_cast<unsigned long long>(expected_) << 32U) | bits_of(number));
  }
  TENTER_DEVICE unsigned long long look_for_letter(int place) const {
    return load_relaxed(mail(Base::rank()) + place);
  }
  TENTER_DEVICE bool is_new(unsigned long long letter) const { return letter >> 32U == expected_; }

 private:
  TENTER_DEVICE unsigned* counter() const { return reinterpret_cast<unsigned*>(memory_); }
  TENTER_DEVICE unsigned long long* mail(int block) const {
    return reinterpret_cast<unsigned long long*>(memory_ + kMailStart +
                                                 (block * Shape::kMailBytes));
  }

  char* memory_;
  int copy_ = 0;
  unsigned expected_ = 0;
};

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
