#include "cells/cuda/loop_layout.h"

#include <algorithm>
#include <limits>

#include "cells/cuda/kernels/arguments.h"
#include "cells/ir/arithmetic.h"

namespace tenter::cuda {
namespace {

using ir::divide_up;
using ir::round_up;
using Role = LocalValue::Role;

// A part of a product's depth costs every reader one more load, so there are few and long ones.
constexpr int64_t kMaxParts = 4;
constexpr int64_t kMinSlicesPerPart = 4;
// Enough for half the warps of the largest cluster.
constexpr int64_t kResidentUnits = 64;

// Estimates from the hardware's documented rates, which only have to rank the sizes of cluster.
constexpr int64_t kSharedBytesPerCycle = 128;
constexpr int64_t kMultiplyAddsPerCycle = 128;
constexpr int64_t kCyclesPerRowRound = 400;
constexpr int64_t kCyclesPerClusterBarrier = 250;
constexpr int64_t kCyclesPerClusterMember = 25;

// Sixteen warps hide the latency of shared memory, but leave each thread only 128 registers.
int threads_for(const Loop& loop) {
  const auto is_heavy = [](const RowProgram& rows) {
    return std::ranges::any_of(rows.loops,
                               [](const ColumnLoop& each) { return each.values.size() > 128; });
  };
  const bool heavy =
      is_heavy(loop.turn) || std::ranges::any_of(loop.stages, is_heavy, &Stage::rows);
  return heavy ? 256 : 512;
}

}  // namespace

bool uses_tensor_cores(Format product, const Properties& device) {
  if (product == Format::kFloat || product == Format::kDouble) return false;
  return product == Format::kHalf || device.capability >= 80;
}

LoopLayout::LoopLayout(const Program& program, Schedule schedule, Format product,
                       const Properties& device)
    : schedule_(schedule), product_(product), device_(device), threads_(threads_for(program.loop)) {
  const bool per_step = schedule == Schedule::kPerStep;
  for (const LocalValue& value : program.locals) {
    LocalLayout local{.format = real_format(product), .stride = value.width};
    if (value.role == Role::kState) {
      // A step reads its own and writes the next one's. The turn also writes the one after that.
      local.copies = program.loop.turn.empty() ? 2 : 3;
    } else if (value.role == Role::kStored) {
      local.copies =
          1;  // The head stores none, so a barrier parts its readers from its next write.
    } else if (per_step) {
      local.format = tensor_format(product);
    } else if (value.role == Role::kOperand) {
      local.format = product;
    } else if (schedule == Schedule::kResident) {
      // A quick block delivers the next step's while a slow one reads this one's.
      local.copies = 2;
    }
    locals_.push_back(local);
  }
  for (const Stage& stage : program.loop.stages) {
    const bool turns = &stage == &program.loop.stages.back() && !program.loop.turn.empty();
    row_threads_ += (turns ? program.loop.turn : stage.rows).parallel_width();
    if (per_step) continue;
    for (const MatrixProduct& each : stage.products) split(program, each);
  }
  for (LocalLayout& local : locals_) {
    local.offset = row_bytes_;
    row_bytes_ += round_up(
        int64_t{local.stride} * local.copies * local.parts * bytes_of(local.format), kSliceBytes);
  }
  // Two rows' slices, which a quarter of a warp loads at once, then fall in different banks.
  row_bytes_ |= kSliceBytes;
}

void LoopLayout::split(const Program& program, const MatrixProduct& product) {
  const int64_t slice_depth = kSliceBytes / bytes_of(product_);
  const int64_t slices = divide_up(program.locals[product.operand].width, slice_depth);
  const int64_t tiles = divide_up(program.locals[product.result].width, kTileColumns);
  const int64_t wanted =
      schedule_ == Schedule::kGrid ? int64_t{2} * device_.multiprocessors : kResidentUnits;
  const int64_t parts =
      std::clamp<int64_t>(std::min(wanted / tiles, slices / kMinSlicesPerPart), 1, kMaxParts);
  const int64_t part_slices = divide_up(slices, parts);
  locals_[product.operand].stride = static_cast<int>(parts * part_slices * slice_depth);
  locals_[product.result].parts = static_cast<int>(parts);
  weights_.push_back({tiles * parts, part_slices * kTileColumns * kSliceBytes});
}

int64_t LoopLayout::weight_bytes(int64_t team) const {
  int64_t bytes = 0;
  for (const Units& units : weights_) bytes += divide_up(units.count, team) * units.bytes;
  return bytes;
}

int64_t LoopLayout::most_rows(int cluster) const {
  return std::max<int64_t>(0, device_.shared_bytes - weight_bytes(cluster)) / row_bytes_;
}

bool LoopLayout::can_use(int cluster, int blocks) const {
  return blocks >= cluster && most_rows(cluster) > 0 && (cluster == 1 || !weights_.empty());
}

int64_t LoopLayout::grid_blocks() const {
  int64_t most = weights_.empty() ? device_.multiprocessors : 1;
  for (const Units& units : weights_) most = std::max(most, units.count);
  return std::min<int64_t>(most, device_.multiprocessors);
}

bool LoopLayout::fits() const {
  if (schedule_ == Schedule::kResident) return most_rows(device_.max_cluster()) > 0;
  return schedule_ == Schedule::kPerStep ||
         (device_.cooperative && weight_bytes(grid_blocks()) <= device_.shared_bytes);
}

int64_t LoopLayout::resident_rows() const {
  int64_t rows = 0;
  for (int cluster = 1; cluster <= device_.max_cluster(); cluster *= 2) {
    rows = std::max(rows, device_.multiprocessors / cluster * most_rows(cluster));
  }
  return rows;
}

int64_t LoopLayout::cycles_per_step(int cluster, int64_t rows) const {
  const int64_t bytes = weight_bytes(cluster);
  int64_t cycles = bytes * divide_up(rows, kTileRows) / kSharedBytesPerCycle;
  if (!uses_tensor_cores(product_, device_)) {
    cycles += bytes / bytes_of(product_) * rows / kMultiplyAddsPerCycle;
  }
  if (cluster > 1) cycles += kCyclesPerClusterBarrier + (cluster * kCyclesPerClusterMember);
  return cycles + (divide_up(rows * row_threads_, threads_) * kCyclesPerRowRound);
}

std::optional<LoopLaunch> LoopLayout::launch(int64_t batch,
                                             const std::map<int, int>& capacity) const {
  if (schedule_ == Schedule::kGrid) {
    // A block that waited for a multiprocessor would keep the others at the barrier for ever.
    if (!fits() || capacity.at(1) < grid_blocks()) return std::nullopt;
    return LoopLaunch{{.blocks = grid_blocks(),
                       .threads = threads_,
                       .shared_bytes = weight_bytes(grid_blocks()),
                       .cooperative = true}};
  }
  std::optional<LoopLaunch> best;
  int64_t fewest_cycles = std::numeric_limits<int64_t>::max();
  for (const auto& [cluster, blocks] : capacity) {
    if (!can_use(cluster, blocks)) continue;
    const int64_t teams = blocks / cluster;
    const int64_t waves = divide_up(batch, teams * most_rows(cluster));
    const int64_t rows = divide_up(batch, teams * waves);
    const int64_t cycles = waves * cycles_per_step(cluster, rows);
    if (cycles >= fewest_cycles) continue;
    fewest_cycles = cycles;
    best = launch_in_clusters(batch, cluster, rows, capacity);
  }
  return best;
}

std::optional<LoopLaunch> LoopLayout::launch_in_clusters(int64_t batch, int cluster, int64_t rows,
                                                         const std::map<int, int>& capacity) const {
  if (!can_use(cluster, capacity.at(cluster))) return std::nullopt;
  rows = std::min(rows, most_rows(cluster));
  return LoopLaunch{{.blocks = divide_up(batch, rows) * cluster,
                     .threads = threads_,
                     .cluster = cluster,
                     .shared_bytes = (rows * row_bytes_) + weight_bytes(cluster)},
                    static_cast<int>(rows)};
}

}  // namespace tenter::cuda
