// A step that is recorded once and then runs block after block on the CPU, without allocating. It
// has a snapshot of what the step captured, and holds the state.
#pragma once

#include "cells/cpu/prepared_run.h"
#include "cells/record/recording.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

// Throws if there is an obstacle.
void check_streamable(const record::Recurrence& recurrence,
                      const std::optional<record::Obstacle>& obstacle);

class StreamedStep {
 public:
  // `first` is one step of one input, from the first state. Throws if it cannot be streamed.
  StreamedStep(record::Recurrence& recurrence, const record::Sequence& first, int64_t max_steps);
  StreamedStep(const StreamedStep&) = delete;
  StreamedStep& operator=(const StreamedStep&) = delete;

  int64_t output_features() const { return step_->signature()[output_slot_].width; }
  // Each is contiguous, and may be written between runs.
  const Tensors& state() const { return state_; }

  // At most `max_steps`.
  void run(loops::Strided in, loops::Strided out, int64_t steps);

 private:
  Tensors state_;
  std::shared_ptr<CompiledStep> step_;
  int output_slot_ = 0;
  Tensors captured_;
  at::Tensor faults_;  // Undefined if the step checks nothing.
  std::vector<double> scalars_;
  std::vector<loops::Strided> slots_;
  std::unique_ptr<cpu::PreparedRun> run_;
};

// A contiguous copy without history.
at::Tensor snapshot(const at::Tensor& tensor);

}  // namespace tenter::runtime
