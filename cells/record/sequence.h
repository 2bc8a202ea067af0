// The arguments of one call of a Recurrent, checked and in one form.
#pragma once

#include <tenter/state.h>

namespace tenter::detail {

struct Sequence {
  at::Tensor x;        // [steps, batch, features]
  State state;         // With the constants.
  at::Tensor lengths;  // [batch], int64, on the device of x. May be undefined.
  at::Tensor resets;  // [steps, batch, 1], bool: zero the state before this step. May be undefined.
  bool reverse = false;

  int64_t steps() const { return x.size(0); }
  int64_t batch() const { return x.size(1); }
  // Whether one row's episode may end while others go on.
  bool rows_end_apart() const { return lengths.defined() || resets.defined(); }
};

}  // namespace tenter::detail
