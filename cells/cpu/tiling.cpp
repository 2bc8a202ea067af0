#include "cells/cpu/tiling.h"

#include <algorithm>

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

int64_t elements(const std::vector<ir::Weight>& weights) {
  int64_t total = 0;
  for (const ir::Weight& weight : weights) total += int64_t{weight.rows} * weight.columns();
  return total;
}

}  // namespace

Tiling choose_tiling(const Program& program, int64_t steps, int64_t batch, int64_t element_bytes,
                     int threads) {
  const int64_t weights = elements(program.weights) + elements(program.sums);
  const bool cached = weights * element_bytes <= kCachedWeightBytes;
  const int64_t columns = program.width(Scope::kChunk) + program.width(Scope::kTile);
  const int64_t work = steps * batch * (weights + (columns * kWorkPerElement));

  Tiling tiling{.weights_cached = cached};
  if (cached && batch > 1) {
    tiling.workers = worthwhile_threads(threads, batch, work);
  } else {
    tiling.threads_per_stage = threads;
  }
  const int64_t trip_rows = cached ? kRowsPerCachedWeightTrip : kRowsPerWeightTrip;
  const int64_t worker_rows = divide_up(batch, tiling.workers);
  tiling.band_rows = divide_up(worker_rows, divide_up(worker_rows, trip_rows));
  const int64_t chunk_rows =
      std::max(trip_rows, kChunkBytes / (program.width(Scope::kChunk) * element_bytes));
  tiling.chunk_steps = std::min(steps, divide_up(chunk_rows, tiling.band_rows));
  tiling.tile_rows =
      std::max<int64_t>(1, kTileBytes / (program.width(Scope::kTile) * element_bytes));
  return tiling;
}

}  // namespace tenter::cpu
