// One layer of a stream: a snapshot of a cell, and its state.
#pragma once

#include <tenter/cell.h>
#include <tenter/stream.h>

#include "cells/cpu/prepared_run.h"
#include "cells/layers/checks.h"
#include "cells/runtime/compiled_step.h"

namespace tenter::detail {

class StreamLayer {
 public:
  // Throws if the cell cannot be streamed.
  StreamLayer(Cell& cell, const StreamOptions& options, at::ScalarType dtype);
  StreamLayer(const StreamLayer&) = delete;
  StreamLayer& operator=(const StreamLayer&) = delete;

  int64_t features() const { return first_.sequence.inputs[0].size(2); }
  int64_t output_features() const { return step_->signature()[output_slot_].width; }
  const State& state() const { return state_; }

  void run(loops::Strided in, loops::Strided out, int64_t steps);
  void reset();

 private:
  CellSequence first_;  // One step of zeros, from the first state.
  State state_;
  std::shared_ptr<runtime::CompiledStep> step_;
  int output_slot_ = 0;
  Tensors captured_;
  at::Tensor faults_;  // Undefined if the step checks nothing.
  std::vector<double> scalars_;
  std::vector<loops::Strided> slots_;
  std::unique_ptr<cpu::PreparedRun> run_;
};

}  // namespace tenter::detail
