// Whether the recordings of one call are all of the same step.
#pragma once

#include "cells/record/recording.h"

namespace tenter::record {

struct DiffersEachTime : c10::Error {
  using c10::Error::Error;
};

class Comparison {
 public:
  Comparison(const Recurrence& recurrence, const Recording& first);

  // Throws DiffersEachTime unless it agrees with the first. The last one also answers for writes
  // that ATen has not seen.
  void expect_same(const Recording& later, bool is_last) const;

 private:
  const Recurrence& recurrence_;
  const Recording& first_;
  // Copies of the captured tensors that no optimizer, on another thread, would be changing.
  std::vector<at::Tensor> untrained_;
};

}  // namespace tenter::record
