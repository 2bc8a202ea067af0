// The blocks that share out the hidden units of some rows. A warp has a group of 8 units, and lane
// 4g + q owns unit g of row q in each of its tiles. Only the operands of products and of row totals
// travel: each thread sends its unit's pieces, and after one barrier all have the whole rows.
//
// An operand's columns lie group by group, then piece by piece, so that a warp sends one run of
// bytes for each row. Steps use two copies in turn. Nobody can send into a copy again before all
// have sent into the other, which each does only after it has read the first.
//
// Shape is generated. It has kUnits; kBlocks to a team; kGroups and kRowWarps, whose product is a
// block's warps; kTiles to a warp; kRowBytes for all operands; kBarriers to a step; and
// kMailBytes to a block.
#pragma once

#include "cells/cuda/kernels/owners.h"

// Offsets within a team's operands fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

// It starts kStart bytes into a row.
template <class T, int kPieceCount, int kStart, int kSliceCount>
struct Operand {
  using Element = T;
  static constexpr int kPieces = kPieceCount;
  static constexpr int kOffset = kStart;
  static constexpr int kSlices = kSliceCount;
  static constexpr int kGroupBytes = kPieces * kGroupUnits * static_cast<int>(sizeof(T));
};

template <class Shape>
class UnitTeam : public Shape {
 public:
  static constexpr int kRows = Shape::kRowWarps * Shape::kTiles * kGroupRows;
  static constexpr int kTeamGroups = Shape::kBlocks * Shape::kGroups;

  TENTER_DEVICE explicit UnitTeam(const Call& call)
      : first_row_(call.first_row + (static_cast<long long>(number()) * call.tile_rows)),
        rows_(call.batch - first_row_ < call.tile_rows ? static_cast<int>(call.batch - first_row_)
                                                       : call.tile_rows) {}

  static TENTER_DEVICE int rank() { return digit(block_index(), 1, Shape::kBlocks); }
  static TENTER_DEVICE int lane() { return digit(thread_index(), 1, kWarpSize); }
  static TENTER_DEVICE int group_in_block() {
    return digit(thread_index(), kWarpSize, Shape::kGroups);
  }
  static TENTER_DEVICE int row_warp() {
    return digit(thread_index(), kWarpSize * Shape::kGroups, Shape::kRowWarps);
  }
  static TENTER_DEVICE int unit() { return (group() * kGroupUnits) + unit_in_group(); }
  static TENTER_DEVICE int unit_in_group() {
    return digit(thread_index(), kGroupRows, kGroupUnits);
  }
  static TENTER_DEVICE int row_in_tile() { return digit(thread_index(), 1, kGroupRows); }
  static TENTER_DEVICE int first_row_of(int tile) {
    return ((row_warp() * Shape::kTiles) + tile) * kGroupRows;
  }
  static TENTER_DEVICE bool has_unit() {
    return kTeamGroups * kGroupUnits == Shape::kUnits || unit() < Shape::kUnits;
  }
  TENTER_DEVICE int rows() const { return rows_; }

  TENTER_DEVICE Owner owner(int tile) const {
    const int row = first_row_of(tile) + row_in_tile();
    return {first_row_ + (row < rows_ ? row : rows_ - 1), has_unit() ? unit() : Shape::kUnits - 1,
            row < rows_ && has_unit()};
  }

 protected:
  static TENTER_DEVICE int number() { return block_index() / Shape::kBlocks; }
  static TENTER_DEVICE int group() { return (rank() * Shape::kGroups) + group_in_block(); }

 private:
  long long first_row_;
  int rows_;
};

// One block, which meets at its own barrier.
template <class Shape>
class BlockTeam : public UnitTeam<Shape> {
  using Base = UnitTeam<Shape>;

 public:
  // The padding of an operand has to be 0.
  TENTER_DEVICE explicit BlockTeam(const Call& call) : Base(call) {
    auto* const packets = reinterpret_cast<Packet<int>*>(shared_memory());
    for (int i = thread_index(); i < 2 * kCopyBytes / 16; i += kLoopThreads) {
      store(packets + i, Packet<int>{});
    }
  }

  // After the weights are loaded, and after the last step.
  static TENTER_DEVICE void start() { sync_block(); }
  static TENTER_DEVICE void finish() {}

  template <class Sent, int kBarrier>
  TENTER_DEVICE void send(int /*tile*/, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    put<Sent>(received(), pieces, neutral);
  }
  // kGroupBytes is what each group has sent of each row.
  template <int kBarrier, int kGroupBytes>
  TENTER_DEVICE void arrive() {}
  template <int kBarrier>
  TENTER_DEVICE void wait(int /*step*/) {
    sync_block();
  }
  TENTER_DEVICE void next_step() { copy_ = kCopyBytes - copy_; }

  TENTER_DEVICE char* received() const { return shared_memory() + copy_; }

  template <class Sent>
  TENTER_DEVICE const Packet<typename Sent::Element>* packet(int row, int index) const {
    const char* const first = received() + (row * Shape::kRowBytes) + Sent::kOffset;
    return reinterpret_cast<const Packet<typename Sent::Element>*>(first) + index;
  }

 protected:
  // A copy has its barriers behind its rows, 16 bytes apart.
  static constexpr int kBarriersOffset = kGroupRows * Shape::kRowBytes;
  static constexpr int kCopyBytes = kBarriersOffset + (16 * Shape::kBarriers);

  TENTER_DEVICE int copy() const { return copy_; }

  // Where the warp's run of bytes starts in the thread's row.
  template <class Sent>
  TENTER_DEVICE int run_offset() const {
    return row_offset_ + Sent::kOffset + (Base::group() * Sent::kGroupBytes);
  }

  // A unit past the last gives `neutral`, so that it changes no total.
  template <class Sent>
  TENTER_DEVICE void put(char* rows, const Array<Real, Sent::kPieces>& pieces, Real neutral) const {
    using T = typename Sent::Element;
    const int offset = run_offset<Sent>() + (unit_in_group_ * static_cast<int>(sizeof(T)));
    T* const first = reinterpret_cast<T*>(rows + pinned(offset));
    TENTER_UNROLL
    for (int piece = 0; piece < Sent::kPieces; ++piece) {
      store(first + (piece * kGroupUnits),
            narrow(Base::has_unit() ? pieces.items[piece] : neutral, T{}));
    }
  }

 private:
  int copy_ = 0;
  int row_offset_ = kept_in_register(Base::row_in_tile() * Shape::kRowBytes);
  int unit_in_group_ = kept_in_register(Base::unit_in_group());
};

// A cluster. Each block counts the bytes that reach it, so nothing needs a fence. Bytes may come
// before they are expected. Every warp sends to every block, its own too, so a barrier cannot end
// twice before all warps have seen the first end.
template <class Shape>
class ClusterTeam : public BlockTeam<Shape> {
  using Base = BlockTeam<Shape>;
  using Base::kBarriersOffset;
  using Base::kCopyBytes;

 public:
  // Each lane sends to one block.
  TENTER_DEVICE explicit ClusterTeam(const Call& call)
      : Base(call),
        receiver_(address_in_block(shared_memory(), Base::unit_in_group() % Shape::kBlocks)) {
    sync_block();
    if (thread_index() != 0) return;
    for (int i = 0; i < 2 * Shape::kBarriers; ++i) {
      start_barrier(shared_memory() + (i % 2 * kCopyBytes) + kBarriersOffset + (i / 2 * 16));
    }
  }

  // No block may send to one that has not started, or end while another sends to it.
  static TENTER_DEVICE void start() { sync_cluster(); }
  static TENTER_DEVICE void finish() { sync_cluster(); }

  // The warp gathers its numbers in a third copy, from which its lanes take 16 bytes each.
  template <class Sent, int kBarrier>
  TENTER_DEVICE void send(int /*tile*/, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    constexpr int kPackets = Sent::kGroupBytes / 16;
    constexpr int kAtOnce = kGroupUnits / Shape::kBlocks;
    char* const gathered = shared_memory() + (2 * kCopyBytes);
    sync_warp();
    Base::template put<Sent>(gathered, pieces, neutral);
    sync_warp();
    const int offset = pinned(Base::template run_offset<Sent>() + (first_packet_ * 16));
    const unsigned copy = receiver_ + Base::copy();
    if (first_packet_ >= (kPackets < kAtOnce ? kPackets : kAtOnce)) return;
    TENTER_UNROLL
    for (int i = 0; i < kPackets; i += kAtOnce) {
      if (i + kAtOnce > kPackets && i + first_packet_ >= kPackets) break;
      send_packet(copy + offset + (i * 16),
                  load(reinterpret_cast<const Packet<unsigned>*>(gathered + offset) + i),
                  copy + kBarriersOffset + (kBarrier * 16));
    }
  }

  template <int kBarrier, int kGroupBytes>
  TENTER_DEVICE void arrive() {
    if (expected_runs_ > 0) expect_bytes(barrier(kBarrier), expected_runs_ * kGroupBytes);
  }
  template <int kBarrier>
  TENTER_DEVICE void wait(int step) {
    wait_for_bytes(barrier(kBarrier), digit(step, 2, 2));
  }

 private:
  TENTER_DEVICE char* barrier(int number) const {
    return Base::received() + kBarriersOffset + (number * 16);
  }

  unsigned receiver_;
  // Past any that it could send, if the lane has no row.
  int first_packet_ = kept_in_register(
      Base::row_in_tile() < Base::rows() ? Base::unit_in_group() / Shape::kBlocks : kGroupUnits);
  // One thread says what its block waits for.
  int expected_runs_ = kept_in_register(thread_index() == 0 ? Base::rows() * Base::kTeamGroups : 0);
};

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
