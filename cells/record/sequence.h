// The arguments of one call, checked and in one form.
#pragma once

#include <tenter/scan.h>

namespace tenter::record {

struct Sequence {
  Tensors inputs;  // [steps, batch, ...]
  Tensors state;   // [batch, ...]
  int64_t steps = 0;
  int64_t batch = 0;
  at::Device device = at::kCPU;
  at::Tensor lengths;  // [batch], int64. May be undefined.
  at::Tensor resets;   // [steps, batch, 1], bool: reset the state before this step. Likewise.
  Tensors reset_to;    // Each broadcasts to its state. Empty means zeros.
  bool reverse = false;

  // Whether one row's episode may end while others go on.
  bool rows_end_apart() const { return lengths.defined() || resets.defined(); }
};

}  // namespace tenter::record
