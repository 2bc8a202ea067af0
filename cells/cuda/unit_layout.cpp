#include "cells/cuda/unit_layout.h"

#include <algorithm>
#include <bit>
#include <tuple>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::divide_up;
using ir::round_up;

// A multiprocessor has four schedulers, each with a tensor core and its own registers.
constexpr int kSchedulers = 4;
constexpr int kRegistersPerLane = 512;
constexpr int kMaxRegisters = 255;
constexpr int kMaxWarps = 32;

constexpr int kPairRegisters = 8;
constexpr int kPairBytes = kPairRegisters * 4 * kWarpSize;
// For the team's own addresses and counters, and for a section's arithmetic.
constexpr int kSpareRegisters = 28;
// More, for the addresses of what a cluster sends, and of the grid's copies and chunks.
constexpr int kClusterRegisters = 16;
constexpr int kGridRegisters = 24;
// The four rows of a tile then start in different banks.
constexpr int kRowPadding = 32;
constexpr int kMaxStageBytes = 32 << 10;
// The grid's warps get enough tiles for the card to take this many rows in one launch, if they can.
constexpr int kGridRows = 64;
constexpr int kMaxTiles = 4;
// More pairs of weights to a warp than any multiprocessor holds.
constexpr int64_t kMaxPairs = 4096;

// Estimates from the hardware's documented rates and from the machine code.
constexpr int64_t kSharedBytesPerCycle = 128;
constexpr int64_t kCyclesPerMma = 8;
constexpr int64_t kCyclesPerValue = 5;
constexpr int64_t kCyclesPerBlockBarrier = 100;
constexpr int64_t kCyclesPerClusterBarrier = 900;

int registers_per_thread(int warps) {
  const auto per_scheduler = static_cast<int>(divide_up(warps, kSchedulers));
  return std::min(kMaxRegisters, kRegistersPerLane / per_scheduler / 8 * 8);
}

// What is left for weights. Negative if the step itself would spill.
int free_registers(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                   const Properties& device) {
  const int real_bytes = bytes_of(real_format(product));
  int sums = 0;
  for (const Exchange& exchange : thread.exchanges) {
    if (exchange.op == ir::Op::kProduct) sums = std::max({sums, exchange.results, 4});
  }
  const int of_tile = thread.registers(real_bytes) + (sums * real_bytes);
  // What is on its way from shared memory. Without tensor cores, a thread needs all rows of a
  // slice.
  const int loaded = (uses_tensor_cores(product, device) ? 2 : 3) * kPairRegisters;
  return registers_per_thread(layout.warps()) - (layout.tiles * of_tile) - loaded - kSpareRegisters;
}

// False if they are far too wide.
bool place_operands(UnitLayout& layout, const ThreadProgram& thread, Format product) {
  for (const Exchange& exchange : thread.exchanges) {
    const bool is_product = exchange.op == ir::Op::kProduct;
    const Format format = is_product ? product : real_format(product);
    const auto group_bytes =
        static_cast<int>(exchange.operands.size()) * kGroupUnits * bytes_of(format);
    const int64_t slices =
        divide_up(int64_t{layout.blocks} * layout.groups * group_bytes, kUnitSliceBytes);
    if (slices * exchange.results > kMaxPairs) return false;
    layout.operands.push_back(
        {.format = format,
         .group_bytes = group_bytes,
         .offset = layout.row_bytes,
         .slices = static_cast<int>(slices),
         .chunk_slices = static_cast<int>(slices),
         .pairs = is_product ? static_cast<int>(slices) * exchange.results : 0});
    layout.row_bytes += static_cast<int>(slices) * kUnitSliceBytes;
  }
  layout.row_bytes += kRowPadding;
  return true;
}

// Behind what is in shared memory so far, but for the first `held` pairs.
void place_weights(UnitLayout& layout, int held) {
  for (UnitLayout::Operand& operand : layout.operands) {
    operand.held_pairs = std::min(held, operand.pairs);
    held -= operand.held_pairs;
    operand.weight_offset = layout.shared_bytes;
    layout.shared_bytes +=
        int64_t{layout.groups} * (operand.pairs - operand.held_pairs) * kPairBytes;
  }
}

std::optional<UnitLayout> in_cluster(int blocks, const ThreadProgram& thread, Format product,
                                     const Properties& device) {
  UnitLayout layout{
      .blocks = blocks,
      .groups = static_cast<int>(divide_up(thread.threads, int64_t{kGroupUnits} * blocks))};
  const int registers =
      free_registers(layout, thread, product, device) - (blocks > 1 ? kClusterRegisters : 0);
  if (layout.groups > kMaxWarps || registers < 0 || !place_operands(layout, thread, product)) {
    return std::nullopt;
  }
  const int copy_bytes = (kGroupRows * layout.row_bytes) + (16 * thread.barriers);
  layout.shared_bytes = round_up(int64_t{blocks == 1 ? 2 : 3} * copy_bytes, kUnitSliceBytes);
  // The compiler would keep each of these widened, in a register of its own.
  const bool are_widened = bytes_of(product) == 2 && !uses_tensor_cores(product, device);
  place_weights(layout, are_widened ? 0 : registers / kPairRegisters);
  return layout.shared_bytes <= device.shared_bytes ? std::optional(layout) : std::nullopt;
}

// Gives the stages what the weights leave.
bool place_stages(UnitLayout& layout, const Properties& device) {
  place_weights(layout, 0);
  const int64_t room =
      std::min<int64_t>(kMaxStageBytes, (device.shared_bytes - layout.shared_bytes) / 2);
  const int slice_bytes = layout.rows() * kUnitSliceBytes;
  if (room < slice_bytes) return false;
  for (UnitLayout::Operand& operand : layout.operands) {
    if (operand.pairs == 0) continue;
    int& chunk = operand.chunk_slices = static_cast<int>(room / slice_bytes);
    while (operand.slices % chunk != 0) --chunk;
    layout.stage_bytes = std::max(layout.stage_bytes, chunk * slice_bytes);
  }
  layout.shared_bytes = int64_t{2} * layout.stage_bytes;
  place_weights(layout, 0);
  return true;
}

}  // namespace

int UnitLayout::rows() const { return row_warps * tiles * kGroupRows; }

std::optional<UnitLayout> resident_layout(const ThreadProgram& thread, Format product,
                                          const Properties& device) {
  // One block has the quickest barrier, and leaves the most multiprocessors to other rows.
  std::optional<UnitLayout> best = in_cluster(1, thread, product, device);
  if (best) return best;
  const auto cycles = [&](const UnitLayout& layout) {
    return cycles_per_step(layout, thread, product, device, /*rows=*/1);
  };
  for (int blocks = 2; blocks <= std::min(device.max_cluster(), device.multiprocessors);
       blocks *= 2) {
    const std::optional<UnitLayout> layout = in_cluster(blocks, thread, product, device);
    if (layout && (!best || cycles(*layout) < cycles(*best))) best = layout;
  }
  return best;
}

std::optional<UnitLayout> grid_layout(const ThreadProgram& thread, Format product,
                                      const Properties& device) {
  const auto all_groups = static_cast<int>(divide_up(thread.threads, kGroupUnits));
  // A warp for each scheduler. They share the operand if they have a group each, and else weights.
  for (const int groups : {4, 2, 1, 3, 6, 8}) {
    UnitLayout shape{.blocks = static_cast<int>(divide_up(all_groups, groups)),
                     .groups = std::min(groups, all_groups)};
    if (shape.blocks > device.multiprocessors) continue;
    const int warps = std::max(1, kSchedulers / shape.groups);
    const int rows = device.multiprocessors / shape.blocks * warps * kGroupRows;
    const int tiles = std::min<int>(kMaxTiles, divide_up(kGridRows, rows));
    // If registers are short, twice the warps take half of the tiles each.
    const int half = (tiles + 1) / 2;
    for (const auto& each :
         {std::pair(warps, tiles), {2 * warps, half}, {warps, half}, {warps, 1}}) {
      UnitLayout layout = shape;
      std::tie(layout.row_warps, layout.tiles) = each;
      if (free_registers(layout, thread, product, device) >= kGridRegisters &&
          place_operands(layout, thread, product) && place_stages(layout, device)) {
        return layout;
      }
    }
  }
  return std::nullopt;
}

int64_t cycles_per_step(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                        const Properties& device, int64_t rows) {
  const bool tensor_cores = uses_tensor_cores(product, device);
  const auto multiplied = static_cast<int64_t>(std::bit_ceil<uint64_t>(rows));
  const int64_t per_pair =
      tensor_cores ? 2 * kCyclesPerMma
                   : multiplied * (product == Format::kDouble ? 16 : 32 / bytes_of(product));
  const int64_t per_slice = kUnitSliceBytes * (tensor_cores ? kGroupRows : 2 * multiplied);
  int64_t arithmetic = 0;
  int64_t loaded = 0;
  for (const UnitLayout::Operand& operand : layout.operands) {
    arithmetic += operand.pairs * per_pair;
    loaded +=
        (int64_t{operand.pairs - operand.held_pairs} * kPairBytes) + (operand.slices * per_slice);
  }
  const int64_t turns = divide_up(layout.warps(), kSchedulers);
  // A lone warp waits for its own results about half of the time.
  const int64_t gates = std::max<int64_t>(turns, 2) * std::ssize(thread.values) * kCyclesPerValue;
  return std::max(turns * arithmetic, layout.warps() * loaded / kSharedBytesPerCycle) + gates +
         (thread.barriers *
          (layout.blocks > 1 ? kCyclesPerClusterBarrier : kCyclesPerBlockBarrier));
}

}  // namespace tenter::cuda
