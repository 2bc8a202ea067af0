// Where a loop that runs in stages keeps its values and weights.
#pragma once

#include <tenter/export.h>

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

class TENTER_API LoopLayout {
 public:
  LoopLayout(const Program& program, Schedule schedule, Format product, const Properties& device);

  const std::vector<LocalLayout>& locals() const { return locals_; }
  int64_t row_bytes() const { return row_bytes_; }
  // In each block of a team that has so many.
  int64_t weight_bytes(int64_t team) const;
  // Of any one weight. 0 if there is none.
  int64_t most_units() const;

 private:
  struct Units {
    int64_t count;
    int64_t bytes;  // Of each.
  };

  void split(const Program& program, const MatrixProduct& product);

  Schedule schedule_;
  Format product_;
  Properties device_;
  std::vector<LocalLayout> locals_;
  std::vector<Units> weights_;
  int64_t row_bytes_ = 0;
};

}  // namespace tenter::cuda
