// Remembers the last few recordings of the library's own equations. In a call of one step, as a
// decoder makes, recording would take longer than all else.
#pragma once

#include <absl/container/inlined_vector.h>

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
  // Nothing unless the step is fixed, there are no resets, and all of its tensors are plain, apart,
  // on one device and of `dtype`. Then its recording depends only on what this holds.
  static std::optional<FixedCall> of(const record::Recurrence& recurrence,
                                     const record::Sequence& sequence, at::ScalarType dtype);

  // What this thread has recorded for an equal call, with this call's weights. It has no graph.
  std::optional<RecordedStep> recall() const;
  void remember(const RecordedStep& recorded) const;

  using Key = std::pair<std::string_view, absl::InlinedVector<int64_t, 32>>;

 private:
  FixedCall(record::FixedStep step, Key key) : step_(std::move(step)), key_(std::move(key)) {}

  record::FixedStep step_;
  Key key_;
};

}  // namespace tenter::runtime
