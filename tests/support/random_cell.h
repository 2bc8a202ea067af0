// Seeded random cells, of every kind of operation that fuses.
#pragma once

#include "tests/support/plain_loop.h"

namespace tenter::testing {

struct RandomCase {
  std::shared_ptr<Cell> cell;
  torch::Tensor x;
  SequenceOptions extra;
  bool reverse = false;
  std::vector<size_t> results_in_loss;  // The output is number 0. Empty means all.
};

RandomCase draw_random_case(unsigned seed, const torch::TensorOptions& options,
                            int64_t large_batch);

// Compares results and gradients with those of a loop in float64, with NaN in the padding. In
// float32, each tensor may have eight times the error that the loop has there.
void expect_equals_masked_loop(const RandomCase& drawn, RecurrentOptions options);

// TENTER_RANDOM_CELLS, if it is set.
unsigned random_cell_count(unsigned otherwise);

}  // namespace tenter::testing
