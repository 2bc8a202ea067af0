#include "cells/cuda/unit_layout.h"

#include <algorithm>
#include <bit>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::divide_up;
using ir::round_up;

constexpr int kRegistersPerLane = 512;
constexpr int kMaxRegisters = 255;
constexpr int kMaxWarps = 32;

// For the team's own addresses and counters, and for a section's arithmetic.
constexpr int kSpareRegisters = 28;
// More, for the addresses of what a cluster sends.
constexpr int kClusterRegisters = 16;
// The four rows of a tile then start in different banks.
constexpr int kRowPadding = 32;
// More pairs of weights to a warp than any multiprocessor holds.
constexpr int64_t kMaxPairs = 4096;

// Fitted to timings on an H100.
constexpr int64_t kClusterBytesPerCycle = 16;
constexpr int64_t kCyclesPerValue = 5;
constexpr int64_t kCyclesPerBlockBarrier = 100;
constexpr int64_t kCyclesPerClusterBarrier = 450;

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
  // What is on its way from shared memory. Without tensor cores, a thread needs all rows of a
  // slice.
  const int loaded = (uses_tensor_cores(product, device) ? 2 : 3) * kPairRegisters;
  return registers_left(layout, thread, product) - (sums * real_bytes) - loaded;
}

// False if they are far too wide.
bool place_operands(UnitLayout& layout, const ThreadProgram& thread, Format product) {
  for (const Exchange& exchange : thread.exchanges) {
    UnitLayout::Operand& operand =
        layout.operands.emplace_back(operand_of(exchange, layout, product));
    if (int64_t{operand.slices} * exchange.results > kMaxPairs) return false;
    if (exchange.op == ir::Op::kProduct) operand.pairs = operand.slices * exchange.results;
    operand.offset = layout.row_bytes;
    layout.row_bytes += operand.slices * kUnitSliceBytes;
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

bool is_in_registers(const UnitLayout::Operand& operand) {
  return operand.held_pairs == operand.pairs;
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

}  // namespace

int UnitLayout::rows() const { return row_warps * tiles * kGroupRows; }

int registers_left(const UnitLayout& layout, const ThreadProgram& thread, Format product) {
  return registers_per_thread(layout.warps()) - kSpareRegisters -
         (layout.tiles * thread.registers(bytes_of(real_format(product))));
}

UnitLayout::Operand operand_of(const Exchange& exchange, const UnitLayout& layout, Format product) {
  const Format format = exchange.op == ir::Op::kProduct ? product : real_format(product);
  const auto group_bytes =
      static_cast<int>(exchange.operands.size()) * kGroupUnits * bytes_of(format);
  const int64_t bytes = int64_t{layout.blocks} * layout.groups * group_bytes;
  return {.format = format,
          .group_bytes = group_bytes,
          .slices = static_cast<int>(divide_up(bytes, kUnitSliceBytes))};
}

int64_t gate_cycles(const UnitLayout& layout, const ThreadProgram& thread) {
  // A lone warp waits for its own results about half of the time.
  const int64_t turns = std::max<int64_t>(divide_up(layout.warps(), kSchedulers) * layout.tiles, 2);
  return turns * std::ssize(thread.values) * kCyclesPerValue;
}

std::optional<UnitLayout> resident_layout(const ThreadProgram& thread, Format product,
                                          const Properties& device) {
  std::optional<UnitLayout> best;
  const auto cycles = [&](const UnitLayout& layout) {
    return resident_cycles(layout, thread, product, device, /*rows=*/1);
  };
  for (int blocks = 1; blocks <= std::min(device.max_cluster(), device.multiprocessors);
       blocks *= 2) {
    const std::optional<UnitLayout> layout = in_cluster(blocks, thread, product, device);
    if (!layout) continue;
    // More blocks would gain little, and leave fewer multiprocessors to other rows.
    if (std::ranges::all_of(layout->operands, is_in_registers)) return layout;
    if (!best || cycles(*layout) < cycles(*best)) best = layout;
  }
  return best;
}

int64_t resident_cycles(const UnitLayout& layout, const ThreadProgram& thread, Format product,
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
  const int64_t received = layout.blocks > 1 ? rows * layout.row_bytes : 0;
  return (turns * arithmetic) + (layout.warps() * loaded / kSharedBytesPerCycle) +
         (received / kClusterBytesPerCycle) + gate_cycles(layout, thread) +
         (thread.barriers *
          (layout.blocks > 1 ? kCyclesPerClusterBarrier : kCyclesPerBlockBarrier));
}

}  // namespace tenter::cuda
