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
  int resumes;        // Whether an earlier chunk has left the state in its last slot.
  int tile_rows;      // Resident: the rows of the batch that a cluster takes.
  int step;           // Per step: the one to run.
  char* locals;       // Per step and grid: the loop's own values, row after row.
  unsigned* counter;  // Grid: the arrivals at the barrier, from zero.
};

inline constexpr int kWarpSize = 32;
inline constexpr int kRowThreads = 256;

// A warp multiplies 8 rows by 16 columns of a weight, 64 bytes of depth at a time.
inline constexpr int kTileRows = 8;
inline constexpr int kTileColumns = 16;
inline constexpr int kSliceBytes = 64;

}  // namespace tenter::cuda
