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
// kStageBytes.
#pragma once

#include "cells/cuda/kernels/owners.h"

// Offsets within a team's operands fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

// It starts kStart bytes into a row. A product gets it kChunkSlices at a time.
template <class T, int kPieceCount, int kStart, int kSliceCount, int kChunkSlices>
struct Operand {
  using Element = T;
  static constexpr int kPieces = kPieceCount;
  static constexpr int kOffset = kStart;
  static constexpr int kSlices = kSliceCount;
  static constexpr int kChunk = kChunkSlices;
  static constexpr int kGroupBytes = kPieces * kGroupUnits * static_cast<int>(sizeof(T));
};

// The assembler would work a number out again at each step, if it knew how.
TENTER_DEVICE int kept_in_register(int value) { return shuffle_xor(value, 0); }

template <class Shape>
class UnitTeam : public Shape {
 public:
  static constexpr int kRows = Shape::kRowWarps * Shape::kTiles * kGroupRows;
  static constexpr int kTeamGroups = Shape::kBlocks * Shape::kGroups;

  TENTER_DEVICE explicit UnitTeam(const Call& call)
      : first_row_(call.first_row + (static_cast<long long>(number()) * call.tile_rows)),
        rows_(call.batch - first_row_ < call.tile_rows ? static_cast<int>(call.batch - first_row_)
                                                       : call.tile_rows) {}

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
  static TENTER_DEVICE int group() {
    return (digit(block_index(), 1, Shape::kBlocks) * Shape::kGroups) + group_in_block();
  }

  // Where the warp's run of bytes starts in the thread's row.
  template <class Sent>
  TENTER_DEVICE int run_offset(int tile) const {
    return row_offset_ + (tile * kGroupRows * Shape::kRowBytes) + Sent::kOffset +
           (group() * Sent::kGroupBytes);
  }

  // A unit past the last gives `neutral`, so that it changes no total.
  template <class Sent>
  TENTER_DEVICE void put(char* rows, int tile, const Array<Real, Sent::kPieces>& pieces,
                         Real neutral) const {
    using T = typename Sent::Element;
    const int offset = run_offset<Sent>(tile) + (unit_in_group_ * static_cast<int>(sizeof(T)));
    T* const first = reinterpret_cast<T*>(rows + pinned(offset));
    TENTER_UNROLL
    for (int piece = 0; piece < Sent::kPieces; ++piece) {
      store(first + (piece * kGroupUnits), narrow(has_unit() ? pieces.items[piece] : neutral, T{}));
    }
  }

 private:
  long long first_row_;
  int rows_;
  int row_offset_ = kept_in_register((first_row_of(0) + row_in_tile()) * Shape::kRowBytes);
  int unit_in_group_ = kept_in_register(unit_in_group());
};

// One block, which meets at its own barrier.
template <class Shape>
class BlockTeam : public UnitTeam<Shape> {
 public:
  // The padding of an operand has to be 0.
  TENTER_DEVICE explicit BlockTeam(const Call& call) : UnitTeam<Shape>(call) {
    auto* const packets = reinterpret_cast<Packet<int>*>(shared_memory());
    for (int i = thread_index(); i < 2 * kCopyBytes / 16; i += kLoopThreads) {
      store(packets + i, Packet<int>{});
    }
  }

  // After the weights are loaded, and after the last step.
  static TENTER_DEVICE void start() { sync_block(); }
  static TENTER_DEVICE void finish() {}

  template <class Sent, int kBarrier>
  TENTER_DEVICE void send(int tile, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    UnitTeam<Shape>::template put<Sent>(received(), tile, pieces, neutral);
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
  static constexpr int kRowStride = Shape::kRowBytes;

  // Calls visit(first, rows) for each chunk of the rows, which lie kRowStride bytes apart. It
  // starts at slice `first`.
  template <class Sent, class Visit>
  TENTER_DEVICE void each_chunk(Visit visit) const {
    visit(0, received() + Sent::kOffset);
  }

 protected:
  // A copy has its barriers behind its rows, 16 bytes apart.
  static constexpr int kBarriersOffset = kGroupRows * Shape::kRowBytes;
  static constexpr int kCopyBytes = kBarriersOffset + (16 * Shape::kBarriers);

  TENTER_DEVICE int copy() const { return copy_; }

 private:
  int copy_ = 0;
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
  TENTER_DEVICE void send(int tile, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    constexpr int kPackets = Sent::kGroupBytes / 16;
    constexpr int kAtOnce = kGroupUnits / Shape::kBlocks;
    char* const gathered = shared_memory() + (2 * kCopyBytes);
    sync_warp();
    Base::template put<Sent>(gathered, tile, pieces, neutral);
    sync_warp();
    const int first = Base::unit_in_group() / Shape::kBlocks;
    const int offset = pinned(Base::template run_offset<Sent>(tile) + (first * 16));
    const unsigned copy = receiver_ + Base::copy();
    if (Base::row_in_tile() >= Base::rows()) return;
    TENTER_UNROLL
    for (int i = 0; i < kPackets; i += kAtOnce) {
      if (i + kAtOnce > kPackets && i + first >= kPackets) break;
      send_packet(copy + offset + (i * 16),
                  load(reinterpret_cast<const Packet<unsigned>*>(gathered + offset) + i),
                  copy + kBarriersOffset + (kBarrier * 16));
    }
  }

  template <int kBarrier, int kGroupBytes>
  TENTER_DEVICE void arrive() {
    if (thread_index() != 0) return;
    expect_bytes(barrier(kBarrier), Base::rows() * Base::kTeamGroups * kGroupBytes);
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
};

// Any blocks of a cooperative launch. Their counter and their two copies lie in global memory.
template <class Shape>
class GridUnitTeam : public UnitTeam<Shape> {
  using Base = UnitTeam<Shape>;
  static constexpr int kCopyBytes = Base::kRows * Shape::kRowBytes;

 public:
  TENTER_DEVICE explicit GridUnitTeam(const Call& call)
      : Base(call),
        memory_(call.zeroed + (Base::number() * (kCounterBytes + (2LL * kCopyBytes)))) {}

  static TENTER_DEVICE void start() { sync_block(); }
  static TENTER_DEVICE void finish() {}

  template <class Sent, int kBarrier>
  TENTER_DEVICE void send(int tile, const Array<Real, Sent::kPieces>& pieces, Real neutral) {
    Base::template put<Sent>(received(), tile, pieces, neutral);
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

  TENTER_DEVICE char* received() const { return memory_ + kCounterBytes + copy_; }

  template <class Sent>
  static constexpr int kRowStride = Sent::kChunk * kUnitSliceBytes;

  // One chunk is on its way to shared memory while the warps multiply the one before.
  template <class Sent, class Visit>
  TENTER_DEVICE void each_chunk(Visit visit) const {
    constexpr int kChunks = Sent::kSlices / Sent::kChunk;
    fetch<Sent>(0);
    TENTER_NO_UNROLL
    for (int chunk = 0; chunk < kChunks; ++chunk) {
      wait_for_copies();
      sync_block();
      if (chunk + 1 < kChunks) fetch<Sent>(chunk + 1);
      visit(chunk * Sent::kChunk, stage(chunk));
    }
    sync_block();  // Another product may use the stages next.
  }

 private:
  TENTER_DEVICE unsigned* counter() const { return reinterpret_cast<unsigned*>(memory_); }
  static TENTER_DEVICE char* stage(int chunk) {
    return shared_memory() + (digit(chunk, 1, 2) * Shape::kStageBytes);
  }

  // Eight neighbouring threads copy a slice of a row.
  template <class Sent>
  TENTER_DEVICE void fetch(int chunk) const {
    constexpr int kBytes = kRowStride<Sent>;
    const int inside = digit(thread_index(), 1, 8) * 16;
    const char* const from = received() + Sent::kOffset + (chunk * kBytes) + inside;
    TENTER_NO_UNROLL
    for (int row = thread_index() / 8; row < Base::kRows; row += kLoopThreads / 8) {
      TENTER_UNROLL
      for (int i = 0; i < kBytes; i += kUnitSliceBytes) {
        copy_packet(stage(chunk) + (row * kBytes) + inside + i,
                    from + (row * Shape::kRowBytes) + i);
      }
    }
  }

  char* memory_;
  int copy_ = 0;
  unsigned expected_ = 0;
};

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
