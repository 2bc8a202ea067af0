// How a call is cut up among threads and caches.
#pragma once

#include "cells/cpu/run.h"

namespace tenter::cpu {

struct Tiling {
  // Workers take separate rows of the batch through all steps, and never meet.
  int workers = 1;
  // Or a single worker spreads each of its stages over this many threads.
  int threads_per_stage = 1;
  // A worker has at most this many rows of the batch and this many steps in scratch at once.
  int64_t band_rows = 1;
  int64_t chunk_steps = 1;
  // A row-wise program takes this many rows at a time.
  int64_t tile_rows = 1;
  // If not, a product fetches each strip while it works on the one before.
  bool weights_cached = true;
};

// Whether a call multiplies enough rows by its weights to pack them first.
inline bool repays_packing(const Arguments& arguments) {
  constexpr int64_t kMostUnpackedRows = 6;
  return arguments.is_prepared || arguments.steps * arguments.batch > kMostUnpackedRows;
}

// Into how many parts each row had best be cut, so that all threads have work and each part's state
// stays cached.
int choose_parts(int64_t state_width, const Arguments& arguments, int64_t element_bytes,
                 int threads);

// Whether a single row with so many weights keeps one thread busy for long, and no other.
bool is_work_for_one_thread(int64_t weights, int64_t steps, int64_t element_bytes);

// For one part.
Tiling choose_tiling(const Program& program, int64_t steps, int64_t batch, int64_t element_bytes,
                     int threads);

}  // namespace tenter::cpu
