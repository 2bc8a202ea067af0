// A product of a GridUnitTeam. What holds it back is the way from the L2 cache, so the warps of a
// block each take a part of the depth, and mostly load different bytes of the operand. Their sums
// meet in shared memory.
//
// A backward pass has a deep operand and few results. There, some neighbouring blocks each take a
// part of the depth for the units of them all, and post their sums to the owners.
#pragma once

#include "cells/cuda/kernels/grid_team.h"
#include "cells/cuda/kernels/grid_tiles.h"
#include "cells/cuda/kernels/unit_product.h"

// Offsets on the chip fit an int, and 64 bits would cost instructions.
// NOLINTBEGIN(*-implicit-widening-of-multiplication-result)
namespace tenter::cuda {

template <int kBlockCount, int kOfDepth, int kOfColumns, int kOfRows, int kSliceCount,
          int kTurnsAhead, int kHeldPairs, int kOffset, int kLetter>
struct Cut {
  static constexpr int kBlocks = kBlockCount;  // That share out the depth.
  // Their product is a block's warps.
  static constexpr int kDepthWarps = kOfDepth, kColumnWarps = kOfColumns, kRowWarps = kOfRows;
  static constexpr int kSlices = kSliceCount;  // Of 64 bytes, to a warp.
  static constexpr int kAhead = kTurnsAhead;   // The turns whose operand is on its way.
  // The pairs that a warp keeps in registers, and where in shared memory the rest start.
  static constexpr int kHeld = kHeldPairs, kWeightOffset = kOffset;
  static constexpr int kFirstLetter = kLetter;  // In a block's mail.
};

// The result has kPieces. Tiles is one of those in grid_tiles.h.
template <class Team, class Sent, int kPieces, class Cut, template <class, int, int> class Tiles>
class GridProduct {
  using T = typename Sent::Element;
  using Results = Array<Array<Real, kPieces>, Team::kTiles>;
  // A block's columns lie owner by owner, then piece by piece, then unit by unit.
  static constexpr int kBlockUnits = Team::kGroups * kGroupUnits;
  static constexpr int kUsedColumns = Cut::kBlocks * kPieces * kBlockUnits;
  static constexpr int kColumnTiles = ((kUsedColumns - 1) / (Cut::kColumnWarps * kTileColumns)) + 1;
  static constexpr int kColumns = Cut::kColumnWarps * kColumnTiles * kTileColumns;
  static constexpr int kRowTiles = Team::kRows / kTileRows / Cut::kRowWarps;
  static constexpr int kPairs = Cut::kSlices * kColumnTiles;
  using Sums = Tiles<T, kColumnTiles, kRowTiles>;
  static constexpr bool kTensorCores = Sums::kTurnsPerSlice == 1;
  static constexpr int kTurns = Cut::kSlices * Sums::kTurnsPerSlice;

 public:
  // Stored is the format of `weight`, which is [depth, width].
  template <class Stored>
  TENTER_DEVICE explicit GridProduct(Global<Stored, false> weight) {
    TENTER_UNROLL_2
    for (int pair = Cut::kHeld + row_warp(); pair < kPairs; pair += Cut::kRowWarps) {
      store_pair(shared_pair(pair) + Team::lane(), read_pair(weight, pair));
    }
    held_.fill([&](int pair) { return read_pair(weight, pair); });
  }

  static TENTER_DEVICE Words* shared_pair(int pair) {
    const int warp = digit(thread_index(), kWarpSize, Cut::kDepthWarps * Cut::kColumnWarps);
    return reinterpret_cast<Words*>(shared_memory() + Cut::kWeightOffset) +
           (((warp * (kPairs - Cut::kHeld)) + pair - Cut::kHeld) * 2 * kWarpSize);
  }
  TENTER_DEVICE Pair own_pair(int pair) const {
    return pair < Cut::kHeld ? held_[pair] : load_pair(shared_pair(pair) + Team::lane());
  }

  // Another product of the same barrier has to wait at sync_block() first.
  template <int kRows>
  TENTER_DEVICE Results multiply(const Team& team, RowCount<kRows> /*rows*/) const {
    store_sums(sum(team));
    sync_block();
    if constexpr (Cut::kBlocks > 1) post_sums(team);

    Results results{};
    each_result([&](int tile, int piece) {
      results.items[tile].items[piece] = block_sum(member(), tile, piece);
    });
    if constexpr (Cut::kBlocks > 1) add_letters(team, results);
    return results;
  }

 private:
  static TENTER_DEVICE int member() { return digit(Team::rank(), 1, Cut::kBlocks); }
  static TENTER_DEVICE int depth_warp() {
    return digit(thread_index(), kWarpSize, Cut::kDepthWarps);
  }
  static TENTER_DEVICE int first_column() {
    return digit(thread_index(), kWarpSize * Cut::kDepthWarps, Cut::kColumnWarps) * kColumnTiles *
           kTileColumns;
  }
  static TENTER_DEVICE int row_warp() {
    return digit(thread_index(), kWarpSize * Cut::kDepthWarps * Cut::kColumnWarps, Cut::kRowWarps);
  }
  static TENTER_DEVICE int first_packet() {
    return ((member() * Cut::kDepthWarps) + depth_warp()) * Cut::kSlices * 4;
  }

  template <class Stored>
  static TENTER_DEVICE Pair read_pair(Global<Stored, false> weight, int pair) {
    const int packet = first_packet() + (pair / kColumnTiles * 4) + Sums::stored_packet();
    Pair both;
    TENTER_UNROLL
    for (int half = 0; half < 2; ++half) {
      const int column = first_column() + (pair % kColumnTiles * kTileColumns) + (half * 8) +
                         Sums::stored_column();
      const int owner = Team::rank() - member() + (column / (kPieces * kBlockUnits));
      const int unit = (owner * kBlockUnits) + (column % kBlockUnits);
      both.items[half] =
          read_weights<Team, Sent>(weight, packet, digit(column, kBlockUnits, kPieces),
                                   column < kUsedColumns ? unit : Team::kUnits);
    }
    return kTensorCores ? in_order_of_mma(both) : both;
  }

  TENTER_DEVICE Sums sum(const Team& team) const {
    // The warps take the tiles in turn, so that a few rows still reach most of them.
    const int used = (team.rows() + kTileRows - 1) / kTileRows;
    const int row_tiles = (used - row_warp() + Cut::kRowWarps - 1) / Cut::kRowWarps;
    const Words* const first =
        reinterpret_cast<const Words*>(team.template packet<Sent>(0, 0)) + operand_start_;
    Array<Array<Words, kRowTiles>, Cut::kAhead> ahead{};
    const auto fetch = [&](int slot, int turn) {
      const Words* const from = first + (turn * (4 / Sums::kTurnsPerSlice) * Team::kRows);
      TENTER_UNROLL
      for (int n = 0; n < kRowTiles; ++n) {
        if (n >= row_tiles) continue;
        ahead.items[slot].items[n] = load(from + (n * Cut::kRowWarps * kTileRows));
      }
    };
    Sums sums;
    const auto take_turns = [&](int done) {
      TENTER_UNROLL
      for (int slot = 0; slot < Cut::kAhead; ++slot) {
        sums.add(done + slot, *this, ahead.items[slot], row_tiles);
        if (done + Cut::kAhead < kTurns) fetch(slot, done + Cut::kAhead + slot);
      }
    };
    TENTER_UNROLL
    for (int slot = 0; slot < Cut::kAhead; ++slot) fetch(slot, slot);
    sync_warp();  // Or the assembler would put each load off until it is needed.
    // A held pair has to be named by a constant.
    if constexpr (Cut::kHeld > 0) {
      TENTER_UNROLL
      for (int done = 0; done < kTurns; done += Cut::kAhead) take_turns(done);
    } else {
      TENTER_NO_UNROLL
      for (int done = 0; done < kTurns; done += Cut::kAhead) take_turns(done);
    }
    return sums;
  }

  // Where in shared memory. The lanes of a warp find their 8 columns of 4 rows side by side.
  static TENTER_DEVICE int place_of_sum(int warp, int row, int column) {
    return (((warp * Team::kRows) + (row / kGroupRows * kGroupRows)) * kColumns) +
           (column * kGroupRows) + (row % kGroupRows);
  }

  TENTER_DEVICE void store_sums(const Sums& sums) const {
    Real* const first = reinterpret_cast<Real*>(shared_memory()) + first_stored_;
    TENTER_UNROLL
    for (int n = 0; n < kRowTiles; ++n) {
      sums.each_sum(n, [&](int row, int column, Real sum) {
        store(first + place_of_sum(0, (n * Cut::kRowWarps * kTileRows) + row, column), sum);
      });
    }
  }

  // For the thread that has this one's place in block number `owner` of those that share the depth.
  TENTER_DEVICE Real block_sum(int owner, int tile, int piece) const {
    const Real* const first = reinterpret_cast<const Real*>(shared_memory()) + first_loaded_ +
                              (owner * place_of_sum(0, 0, kPieces * kBlockUnits));
    const auto of_warp = [&](int warp) {
      return load(first + place_of_sum(warp, tile * kGroupRows, piece * kBlockUnits));
    };
    Real sum = of_warp(0);
    TENTER_UNROLL
    for (int warp = 1; warp < Cut::kDepthWarps; ++warp) sum += of_warp(warp);
    return sum;
  }

  // Calls visit(tile, piece).
  template <class Visit>
  static TENTER_DEVICE void each_result(Visit visit) {
    TENTER_UNROLL
    for (int i = 0; i < Team::kTiles * kPieces; ++i) visit(i / kPieces, i % kPieces);
  }

  // Of the letter to the block that is `distance` after its sender.
  static TENTER_DEVICE int place_of_letter(int distance, int tile, int piece) {
    return Cut::kFirstLetter + thread_index() +
           ((((((distance - 1) * Team::kTiles) + tile) * kPieces) + piece) * kLoopThreads);
  }

  TENTER_DEVICE void post_sums(const Team& team) const {
    each_result([&](int tile, int piece) {
      TENTER_UNROLL
      for (int distance = 1; distance < Cut::kBlocks; ++distance) {
        const int owner = digit(member() + distance, 1, Cut::kBlocks);
        team.post(Team::rank() - member() + owner, place_of_letter(distance, tile, piece),
                  block_sum(owner, tile, piece));
      }
    });
  }

  static TENTER_DEVICE void add_letters(const Team& team, Results& results) {
    const Results own = results;
    for (bool has_all = false; !has_all;) {
      has_all = true;
      results = own;
      each_result([&](int tile, int piece) {
        TENTER_UNROLL
        for (int distance = 1; distance < Cut::kBlocks; ++distance) {
          const auto letter = team.look_for_letter(place_of_letter(distance, tile, piece));
          has_all &= team.is_new(letter);
          results.items[tile].items[piece] += float_with(static_cast<unsigned>(letter));
        }
      });
    }
  }

  HeldPairs<Cut::kHeld> held_;
  int operand_start_ = kept_in_register(((first_packet() + Sums::packet()) * Team::kRows) +
                                        (row_warp() * kTileRows) + Sums::row());
  int first_stored_ =
      kept_in_register(place_of_sum(depth_warp(), (row_warp() * kTileRows) + Sums::first_row(),
                                    first_column() + Sums::first_column()));
  int first_loaded_ = kept_in_register(
      place_of_sum(0, Team::first_row_of(0) + Team::row_in_tile(),
                   (Team::group_in_block() * kGroupUnits) + Team::unit_in_group()));
};

}  // namespace tenter::cuda
// NOLINTEND(*-implicit-widening-of-multiplication-result)
