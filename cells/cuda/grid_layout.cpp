// Picks the grid's layout: the one with the fewest estimated cycles among those that fit.
#include <algorithm>
#include <tuple>
#include <utility>

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/loop_kernel.h"
#include "cells/cuda/unit_layout.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::divide_up;
using ir::round_up;
using Cut = UnitLayout::Cut;
using Operand = UnitLayout::Operand;

// The most at which a thread still has all 255 registers.
constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;
// The teams get enough tiles for the card to take this many rows in one launch, if they can.
constexpr int kWantedRows = 64;
constexpr int kMaxTiles = 4;
// For the addresses of the copies and the mail.
constexpr int kTeamRegisters = 24;
constexpr int kMaxRegistersAhead = 64;
constexpr int kLetterBytes = 8;
constexpr int64_t kSlicesOfAUnitSlice = kUnitSliceBytes / kSliceBytes;

// Fitted to timings on an H100.
constexpr int64_t kCyclesPerBarrier = 2600;
constexpr int64_t kCyclesPerLetter = 600;
constexpr int64_t kCyclesPerFloatPair = 64;
constexpr int64_t kCacheBytesPerCycle = 32;  // To each multiprocessor, while all of them load.

struct Setting {
  const ThreadProgram& thread;
  Format product;
  const Properties& device;

  bool tensor_cores() const { return uses_tensor_cores(product, device); }
  int real_bytes() const { return bytes_of(real_format(product)); }
};

int columns_of(const Cut& cut) { return cut.column_warps * cut.column_tiles * kTileColumns; }

int64_t bytes_of_sums(const Cut& cut, int64_t rows, const Setting& setting) {
  return cut.depth_warps * rows * columns_of(cut) * setting.real_bytes();
}

int64_t shared_weight_bytes(const Operand& operand) {
  return int64_t{operand.cut.depth_warps} * operand.cut.column_warps *
         (operand.pairs - operand.held_pairs) * kPairBytes;
}

int64_t product_cycles(const Operand& operand, int64_t rows, const Setting& setting) {
  const Cut& cut = operand.cut;
  const int64_t tiles = divide_up(rows, kTileRows);
  const int64_t row_warps = cut.row_warps;
  const int64_t turns = kWarps / kSchedulers;
  const int64_t per_pair = setting.tensor_cores()
                               ? 2 * kCyclesPerMma
                               : kCyclesPerFloatPair * (setting.product == Format::kBFloat ? 3 : 1);
  const int64_t arithmetic = turns * divide_up(tiles, row_warps) * operand.pairs * per_pair;
  const int64_t operand_bytes =
      tiles * kTileRows * cut.depth_warps * cut.column_warps * cut.slices * kSliceBytes;
  const int64_t weight_bytes = row_warps * shared_weight_bytes(operand);
  // Without tensor cores, eight lanes load each weight, and four each number of the operand.
  const int64_t on_chip =
      (setting.tensor_cores() ? weight_bytes : (8 * weight_bytes) + (4 * operand_bytes)) +
      (2 * bytes_of_sums(cut, tiles * kTileRows, setting));
  return std::max(arithmetic, operand_bytes / kCacheBytesPerCycle) +
         (on_chip / kSharedBytesPerCycle) +
         (cut.blocks > 1
              ? kCyclesPerLetter + (2 * int64_t{operand.mail_bytes} / kCacheBytesPerCycle)
              : 0);
}

// Completes a cut of which the blocks and warps are given. Nothing if it needs too many registers.
std::optional<Operand> cut_operand(const Exchange& exchange, Cut cut, const UnitLayout& layout,
                                   int registers, const Setting& setting) {
  Operand operand = operand_of(exchange, layout, setting.product);
  const int64_t parts = int64_t{cut.blocks} * cut.depth_warps;
  cut.slices = static_cast<int>(divide_up(operand.slices * kSlicesOfAUnitSlice, parts));
  operand.slices = static_cast<int>(divide_up(parts * cut.slices, kSlicesOfAUnitSlice));
  cut.column_tiles = static_cast<int>(
      divide_up(int64_t{cut.blocks} * exchange.results * layout.groups * kGroupUnits,
                int64_t{cut.column_warps} * kTileColumns));
  operand.pairs = cut.slices * cut.column_tiles;
  operand.mail_bytes = (cut.blocks - 1) * layout.tiles * exchange.results * kThreads * kLetterBytes;

  const int row_tiles = layout.rows() / kTileRows / cut.row_warps;
  registers -= cut.column_tiles * row_tiles * setting.real_bytes();
  registers -= 2 * kPairRegisters * (setting.tensor_cores() ? 1 : cut.column_tiles);
  const int of_turn = 4 * row_tiles;
  const int turns = cut.slices * (setting.tensor_cores() ? 1 : 4);
  if (registers < of_turn) return std::nullopt;
  cut.ahead = std::clamp(std::min(registers, kMaxRegistersAhead) / of_turn, 1,
                         setting.tensor_cores() ? turns : 4);
  while (turns % cut.ahead != 0) --cut.ahead;
  if (setting.tensor_cores()) {
    operand.held_pairs =
        std::min(operand.pairs, (registers - (cut.ahead * of_turn)) / kPairRegisters);
  }
  operand.cut = cut;
  return operand;
}

// Each product gets a share of the registers and of shared memory.
std::optional<Operand> quickest_operand(const Exchange& exchange, const UnitLayout& layout,
                                        int sharers, int registers, int64_t shared_bytes,
                                        const Setting& setting) {
  std::optional<Operand> best;
  const auto cycles = [&](const Operand& operand) {
    return product_cycles(operand, layout.rows(), setting);
  };
  for (int blocks = 1; blocks <= sharers; blocks *= 2) {
    for (int rows = 1; rows <= kWarps && layout.rows() % (rows * kTileRows) == 0; rows *= 2) {
      for (int columns = 1; rows * columns <= kWarps; columns *= 2) {
        const Cut cut{blocks, kWarps / rows / columns, columns, rows};
        const std::optional<Operand> operand =
            cut_operand(exchange, cut, layout, registers, setting);
        const bool fits = operand && shared_weight_bytes(*operand) +
                                             bytes_of_sums(operand->cut, layout.rows(), setting) <=
                                         shared_bytes;
        if (fits && (!best || cycles(*operand) < cycles(*best))) best = operand;
      }
    }
  }
  return best;
}

// Up to `sharers` blocks may share out the depth of a product.
std::optional<UnitLayout> with_operands(UnitLayout layout, int sharers, const Setting& setting) {
  const std::vector<Exchange>& exchanges = setting.thread.exchanges;
  const auto size_of = [](const Exchange& exchange) {
    return exchange.op == ir::Op::kProduct ? std::ssize(exchange.operands) * exchange.results : 0;
  };
  int64_t all_sizes = 0;
  for (const Exchange& exchange : exchanges) all_sizes += size_of(exchange);
  const auto products =
      static_cast<int>(std::ranges::count(exchanges, ir::Op::kProduct, &Exchange::op));
  const int registers = registers_left(layout, setting.thread, setting.product) - kTeamRegisters;

  for (const Exchange& exchange : exchanges) {
    std::optional<Operand> operand = operand_of(exchange, layout, setting.product);
    if (exchange.op == ir::Op::kProduct) {
      operand =
          quickest_operand(exchange, layout, sharers, registers,
                           setting.device.shared_bytes * size_of(exchange) / all_sizes, setting);
      if (!operand) return std::nullopt;
      // Beside another product's sums, there is no telling how many registers are left.
      if (products > 1) operand->held_pairs = 0;
      operand->cut.first_letter = layout.mail_bytes / kLetterBytes;
      layout.mail_bytes += operand->mail_bytes;
      layout.shared_bytes =
          std::max(layout.shared_bytes, bytes_of_sums(operand->cut, layout.rows(), setting));
    }
    operand->offset = layout.row_bytes;
    layout.row_bytes += operand->slices * kUnitSliceBytes;
    layout.operands.push_back(*operand);
  }
  for (Operand& operand : layout.operands) {
    operand.weight_offset = layout.shared_bytes;
    layout.shared_bytes += shared_weight_bytes(operand);
  }
  return layout.shared_bytes <= setting.device.shared_bytes ? std::optional(layout) : std::nullopt;
}

}  // namespace

std::optional<UnitLayout> grid_layout(const ThreadProgram& thread, Format product,
                                      const Properties& device) {
  const Setting setting{thread, product, device};
  // A letter holds a float.
  const int most_sharers = product == Format::kDouble ? 1 : 8;
  std::optional<UnitLayout> best;
  int64_t fewest = 0;
  for (int groups = 1; groups <= kWarps; groups *= 2) {
    for (int sharers = 1; sharers <= most_sharers; sharers *= 2) {
      const int64_t blocks =
          round_up(divide_up(thread.threads, int64_t{groups} * kGroupUnits), sharers);
      const int64_t teams = device.multiprocessors / blocks;
      for (int tiles = groups == kWarps ? 2 : 1; teams > 0 && tiles <= kMaxTiles; tiles *= 2) {
        const std::optional<UnitLayout> layout = with_operands({.blocks = static_cast<int>(blocks),
                                                                .groups = groups,
                                                                .row_warps = kWarps / groups,
                                                                .tiles = tiles},
                                                               sharers, setting);
        if (!layout) continue;
        const int64_t waves = divide_up(kWantedRows, teams * layout->rows());
        const int64_t cycles = waves * grid_cycles(*layout, thread, product, device,
                                                   divide_up(kWantedRows, teams * waves));
        if (!best || cycles < fewest) std::tie(best, fewest) = std::pair(layout, cycles);
      }
    }
  }
  return best;
}

int64_t grid_cycles(const UnitLayout& layout, const ThreadProgram& thread, Format product,
                    const Properties& device, int64_t rows) {
  int64_t cycles = gate_cycles(layout, thread) + (thread.barriers * kCyclesPerBarrier);
  for (const Operand& operand : layout.operands) {
    if (operand.pairs > 0) cycles += product_cycles(operand, rows, {thread, product, device});
  }
  return cycles;
}

}  // namespace tenter::cuda
