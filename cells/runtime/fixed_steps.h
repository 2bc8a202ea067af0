// Remembers the last few recordings of fixed steps. In a call of one step, as a decoder makes, and
// in a short one on a GPU, recording would take longer than all else.
#pragma once

#include <memory>
#include <optional>

#include "cells/record/recording.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

struct RecordedStep {
  record::Recording recording;
  std::shared_ptr<CompiledStep> step;
};

class FixedCall {
 public:
  // Nothing unless the step is fixed, there are no resets, and all of its tensors are plain and
  // distinct. Then its recording depends only on what this holds, and on the weights' numbers.
  static std::optional<FixedCall> of(record::Recurrence& recurrence,
                                     const record::Sequence& sequence, at::ScalarType dtype);

  // What this thread has recorded for an equal call, with this call's weights. It has no graph.
  std::optional<RecordedStep> recall() const;
  // Unless the weights' numbers have gone into it, or it has captured anything but whole weights.
  void remember(const RecordedStep& recorded) const;

 private:
  FixedCall(record::Recurrence& recurrence, record::FixedStep call)
      : recurrence_(&recurrence), call_(std::move(call)) {}

  record::Recurrence* recurrence_;
  record::FixedStep call_;  // Its equations go on with the modes and the kinds of its tensors.
};

}  // namespace tenter::runtime
