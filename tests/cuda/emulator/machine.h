// What an emulated kernel asks of the emulator. Kernels include it, so it includes nothing.
#pragma once

namespace tenter::cuda {

struct ThreadPlace {
  int thread;
  int block, blocks;
  int layer, layers;
  int cluster_size;
  char* shared;
};

// The most that a lane can pass to the others at once.
inline constexpr int kExchangeBytes = 32;

class Machine {
 public:
  virtual ~Machine() = default;

  virtual const ThreadPlace& place() = 0;
  virtual void sync_block() = 0;
  virtual void sync_cluster() = 0;
  // Lets all other threads run, for one that polls.
  virtual void pause() = 0;
  // Waits for the warp, and returns what its lanes have passed, kExchangeBytes apart.
  virtual const char* exchange(const void* own, unsigned long bytes) = 0;
  virtual char* in_block(char* shared, int rank) = 0;
  // As their namesakes in primitives.h. Bytes land at some time between their start and the wait.
  virtual void start_barrier(char* barrier) = 0;
  virtual void expect_bytes(char* barrier, int bytes) = 0;
  virtual void send_packet(char* to, const void* packet, char* barrier) = 0;
  virtual void wait_for_bytes(char* barrier, int parity) = 0;
  // Stops the launch unless the bytes are aligned, and inside one tensor or shared memory.
  virtual void check(const void* address, unsigned long bytes) = 0;
};

}  // namespace tenter::cuda
