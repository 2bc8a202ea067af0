#include "cells/cpu/tiling.h"

#include <algorithm>
#include <span>

#include "cells/cpu/threads.h"

namespace tenter::cpu {
namespace {

// Shares of a 32 KiB L1 and a 512 KiB to 1 MiB L2 cache that leave room for what streams through.
constexpr int64_t kTileBytes = 16 << 10;
constexpr int64_t kChunkBytes = 256 << 10;
// Weights up to this size can be read by every thread at every step.
constexpr int64_t kCachedWeightBytes = 2 << 20;
// Larger ones come from afar, so each trip has to serve about this many rows.
constexpr int64_t kRowsPerWeightTrip = 256;
constexpr int64_t kRowsPerCachedWeightTrip = 96;
// But a chunk much larger than the weights would lose more than their trips cost.
constexpr int64_t kChunkBytesPerWeightByte = 8;
// Each chunk ends with a copy of the states, which so many steps should share.
constexpr int64_t kFewestSteps = 8;
// Each part sets up a worker. Narrower ones would have threads write to the same cache lines.
constexpr int64_t kMostRowParts = 48;
constexpr int64_t kNarrowestRowPart = 128;

int64_t elements(const ir::Weight& weight) { return int64_t{weight.rows} * weight.columns(); }

int64_t weight_elements(const Program& program) {
  int64_t total = 0;
  for (const ProductWeight& each : program.weights)
    total += each.is_unrolled ? 0 : elements(each.weight);
  for (const ir::Weight& sum : program.weight_sums) total += elements(sum);
  return total;
}

int64_t work_per_row(const Program& program) {
  int64_t elements = 0;
  for (const std::vector<Stage>& phase : std::span(program.phases).subspan(1)) {
    for (const Stage& stage : phase) elements += stage.work;
  }
  return elements * kWorkPerElement;
}

// Wide values stay cached from step to step only if few rows take turns, but the weights that the
// loop reads should not cost more than those rows do.
int64_t most_wide_rows(const Program& program, int64_t element_bytes) {
  int64_t bytes = 0;
  for (const Stage& stage : program.stages(passes::Phase::kLoop)) {
    if (stage.row_wise) continue;
    const Instruction& first = stage.instructions[0];
    if (!has(first.op, ir::kHasWeight)) continue;
    const ir::Weight& weight = first.op == ir::Op::kProduct ? program.weights[first.index].weight
                                                            : program.weight_sums[first.index];
    bytes = std::max(bytes, kChunkBytes) + (elements(weight) * element_bytes);
  }
  return divide_up(std::max(bytes, kTileBytes), program.width(Scope::kStep) * element_bytes);
}

}  // namespace

int choose_parts(int64_t state_width, const Arguments& arguments, int64_t element_bytes,
                 int threads) {
  if (arguments.is_prepared || arguments.batch == 0) return 1;
  const int64_t state_bytes = state_width * element_bytes;
  if (state_bytes > kChunkBytes)
    return static_cast<int>(std::min(kMostRowParts, state_bytes / kTileBytes));
  return worthwhile_threads(static_cast<int>(threads / arguments.batch),
                            state_width / kNarrowestRowPart,
                            arguments.steps * state_width * kWorkPerElement);
}

bool is_work_for_one_thread(int64_t weights, int64_t steps, int64_t element_bytes) {
  return weights * element_bytes <= kCachedWeightBytes && steps * weights >= kWorkPerThread;
}

Tiling choose_tiling(const Program& program, int64_t steps, int64_t batch, int64_t element_bytes,
                     int threads) {
  const int64_t weights = weight_elements(program);
  const int64_t weight_bytes = weights * element_bytes;
  const bool cached = weight_bytes <= kCachedWeightBytes;

  Tiling tiling{.weights_cached = cached};
  if (cached && batch > 1) {
    tiling.workers =
        worthwhile_threads(threads, batch, steps * batch * (weights + work_per_row(program)));
  } else if (!cached) {
    tiling.threads_per_stage = threads;
  }

  const int64_t row_bytes = program.width(Scope::kChunk) * element_bytes;
  const int64_t trip_rows =
      std::clamp<int64_t>(kChunkBytesPerWeightByte * weight_bytes / row_bytes, 1,
                          cached ? kRowsPerCachedWeightTrip : kRowsPerWeightTrip);
  const int64_t chunk_rows = std::max(trip_rows, kChunkBytes / row_bytes);
  int64_t band_rows =
      std::max(trip_rows, std::min(kRowsPerCachedWeightTrip, chunk_rows / kFewestSteps));
  if (program.has_wide_values || program.stages(passes::Phase::kLoop).size() == 1) {
    band_rows =
        std::min(band_rows, most_wide_rows(program, element_bytes) * tiling.threads_per_stage);
  }
  const int64_t worker_rows = divide_up(batch, tiling.workers);
  tiling.band_rows = divide_up(worker_rows, divide_up(worker_rows, band_rows));
  tiling.chunk_steps = std::min(steps, divide_up(chunk_rows, tiling.band_rows));
  tiling.tile_rows =
      std::max<int64_t>(1, kTileBytes / (program.width(Scope::kTile) * element_bytes));
  return tiling;
}

}  // namespace tenter::cpu
