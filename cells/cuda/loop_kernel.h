// The one kernel that runs all steps of a chunk, in the resident or the grid schedule.
#pragma once

#include <tenter/export.h>

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/program.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The blocks that can run at once, for each size of cluster.
using Capacity = std::map<int, int>;

// The cycles of a kernel that has no estimate, and so runs only by name or by timing.
inline constexpr int64_t kNeverQuickest = int64_t{1} << 60U;
// What a multiprocessor reads of its shared memory, for the estimates.
inline constexpr int64_t kSharedBytesPerCycle = 128;

struct LoopLaunch {
  LaunchShape shape;
  int tile_rows = 0;
  // Only of the grid: the rows that each launch takes, and the sizes of Call::locals and zeroed.
  int64_t launch_rows = 0;
  int64_t local_bytes = 0;
  int64_t zeroed_bytes = 0;
  // Whether a block may start after another has written the last state that both read.
  bool rereads_state = false;
  // An estimate for a step of the whole batch.
  int64_t cycles = 0;
};

// It refers to its program.
class LoopKernel {
 public:
  virtual ~LoopKernel() = default;

  virtual int threads() const = 0;
  // The kernel `loop`, and what only it uses.
  virtual std::string source() const = 0;
  // The launches whose capacity launch() needs to know, one for each size of cluster.
  virtual std::vector<LaunchShape> shapes() const = 0;
  // Nothing if the blocks that have to run at once cannot.
  virtual std::optional<LoopLaunch> launch(int64_t batch, const Capacity& capacity) const = 0;
  // Between them, these reach all kinds of code that any batch would. The first-use check runs each
  // in two chunks, but the last of several in one.
  virtual std::vector<LoopLaunch> trial_launches(int64_t batch, const Capacity& capacity) const = 0;
};

// The best kind that the device can hold, if any. The program has a loop.
TENTER_API std::unique_ptr<LoopKernel> make_loop_kernel(const Program& program, Schedule schedule,
                                                        Format product, const Properties& device);

// The three kinds. For a RegisterLoop without exchanges:
std::unique_ptr<LoopKernel> make_channel_kernel(const Program& program, Format product,
                                                const Properties& device);
// For one with exchanges:
std::unique_ptr<LoopKernel> make_unit_kernel(const Program& program, Schedule schedule,
                                             Format product, const Properties& device);
// For any loop:
std::unique_ptr<LoopKernel> make_staged_kernel(const Program& program, Schedule schedule,
                                               Format product, const Properties& device);

bool uses_tensor_cores(Format product, const Properties& device);

}  // namespace tenter::cuda
