// Tells tools which sequence the calls on this thread are steps of, fused or not.
#pragma once

#include <ATen/core/Tensor.h>

#include <memory>

namespace tenter::detail {

struct SequenceShape {
  int64_t steps = 0;
  at::Tensor lengths;  // May be undefined.
  bool reverse = false;
};

// A sequence inside a step is part of that step, so the outermost one counts.
class CurrentSequence {
 public:
  explicit CurrentSequence(SequenceShape shape);
  CurrentSequence(const CurrentSequence&) = delete;
  CurrentSequence& operator=(const CurrentSequence&) = delete;
  ~CurrentSequence();

  // The same pointer throughout a sequence, and null outside any.
  static std::shared_ptr<const SequenceShape> get();

 private:
  SequenceShape shape_;
  std::shared_ptr<const SequenceShape> shared_;
};

}  // namespace tenter::detail
