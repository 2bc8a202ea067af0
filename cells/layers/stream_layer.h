// One layer of a stream: a snapshot of a cell, and its state.
#pragma once

#include <tenter/cell.h>
#include <tenter/stream.h>

#include "cells/layers/checks.h"
#include "cells/runtime/streamed_step.h"

namespace tenter::detail {

class StreamLayer {
 public:
  // Throws if the cell cannot be streamed.
  StreamLayer(Cell& cell, const StreamOptions& options, at::ScalarType dtype);
  StreamLayer(const StreamLayer&) = delete;
  StreamLayer& operator=(const StreamLayer&) = delete;

  int64_t features() const { return first_.sequence.inputs[0].size(2); }
  int64_t output_features() const { return step_->output_features(); }
  const Tensors& state() const { return step_->state(); }

  void run(loops::Strided in, loops::Strided out, int64_t steps) { step_->run(in, out, steps); }
  void reset();

 private:
  CellSequence first_;  // One step of zeros, from the first state.
  std::unique_ptr<runtime::StreamedStep> step_;
};

}  // namespace tenter::detail
