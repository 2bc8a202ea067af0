// What the host passes to a kernel. Both sides compile this file, so it includes nothing.
#pragma once

namespace tenter::cuda {

// As loops::Strided, but starting at the first step of a chunk.
struct View {
  void* data;
  long long step;
  long long row;
  long long column;
};

// A kernel's one parameter is a Call, then its Views, then its scalars as doubles.
struct Call {
  long long batch;
  int steps;
  int resumes;          // Whether an earlier chunk has left the state in its last slot.
  int tile_rows;        // The rows of the batch that a team of blocks takes.
  int step;             // Per step: the one to run.
  long long first_row;  // Grid: where this launch starts in the batch.
  char* locals;         // Per step and grid: the loop's own values, row after row.
  char* zeroed;         // Grid: each team's count of arrivals, and what it exchanges.
};

inline constexpr int kWarpSize = 32;
inline constexpr int kRowThreads = 256;

// A warp multiplies 8 rows by 16 columns of a weight, 64 bytes of depth at a time.
inline constexpr int kTileRows = 8;
inline constexpr int kTileColumns = 16;
inline constexpr int kSliceBytes = 64;

// A warp that owns hidden units has 8 of them in 4 rows, and takes 128 bytes of depth at a time.
inline constexpr int kGroupUnits = 8;
inline constexpr int kGroupRows = 4;
inline constexpr int kUnitSliceBytes = 128;

// A counter that blocks poll has a cache line to itself.
inline constexpr int kCounterBytes = 128;

}  // namespace tenter::cuda
