// Seeded random steps of the two kinds that keep their state in registers. Few of the other random
// steps are such, because they mix their widths.
#pragma once

#include <torch/types.h>

#include "tests/support/scan_loop.h"

namespace tenter::testing {

// With or without lengths, resets, segments and a reverse order. A seed gives the same step and the
// same numbers, those that `rounded` can hold, whatever the dtype of `options` is.
struct RegisterStepRequest {
  unsigned seed;
  at::TensorOptions options;
  torch::Dtype rounded;
};

// Products, gates and totals of a row, on multiples of `units` columns.
ScanCase draw_unit_scan(const RegisterStepRequest& request, int64_t units);

// Broadcasts, reductions and shifts along three axes, and no weight product.
ScanCase draw_channel_scan(const RegisterStepRequest& request);

}  // namespace tenter::testing
