// Where a schedule keeps the loop's values and weights, and how it deals out the batch.
#pragma once

#include <tenter/export.h>

#include <map>
#include <optional>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/program.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

// The arguments of a kernel's Local.
struct LocalLayout {
  Format format{};
  int64_t offset = 0;  // In bytes, within a row.
  int stride = 0;
  int copies = 1;
  int parts = 1;
};

struct LoopLaunch {
  LaunchShape shape;
  int tile_rows = 0;
};

class TENTER_API LoopLayout {
 public:
  LoopLayout(const Program& program, Schedule schedule, Format product, const Properties& device);

  const std::vector<LocalLayout>& locals() const { return locals_; }
  int64_t row_bytes() const { return row_bytes_; }
  // Of a block of the one kernel.
  int threads() const { return threads_; }

  // Whether the weights fit, as far as the device's properties tell.
  bool fits() const;
  // How many rows the resident schedule can have under way at once.
  int64_t resident_rows() const;

  // `capacity` has the blocks that can run at once, for each size of cluster. Nothing if none can.
  std::optional<LoopLaunch> launch(int64_t batch, const std::map<int, int>& capacity) const;
  // The resident schedule in clusters of one size, each with as many of `rows` as it can hold.
  // Nothing if launch() would never choose that size.
  std::optional<LoopLaunch> launch_in_clusters(int64_t batch, int cluster, int64_t rows,
                                               const std::map<int, int>& capacity) const;

 private:
  struct Units {
    int64_t count;
    int64_t bytes;  // Of each.
  };

  void split(const Program& program, const MatrixProduct& product);
  int64_t weight_bytes(int64_t team) const;
  int64_t most_rows(int cluster) const;
  bool can_use(int cluster, int blocks) const;
  int64_t grid_blocks() const;
  int64_t cycles_per_step(int cluster, int64_t rows) const;

  Schedule schedule_;
  Format product_;
  Properties device_;
  std::vector<LocalLayout> locals_;
  std::vector<Units> weights_;
  int threads_;
  int64_t row_bytes_ = 0;
  int64_t row_threads_ = 0;  // Summed over a step's row programs.
};

bool uses_tensor_cores(Format product, const Properties& device);

}  // namespace tenter::cuda
