// Seeded random cells, of every kind of operation that fuses.
#pragma once

#include "tests/support/plain_loop.h"

namespace tenter::testing {

struct RandomCase {
  std::shared_ptr<Cell> cell;
  torch::Tensor x;
  Comparison comparison;
};

RandomCase draw_random_case(unsigned seed, const torch::TensorOptions& options,
                            int64_t large_batch);

// TENTER_RANDOM_CELLS, if it is set.
unsigned random_cell_count(unsigned otherwise);

}  // namespace tenter::testing
