// One layer of a stream: a snapshot of a cell, and its state.
#pragma once

#include <tenter/cell.h>
#include <tenter/stream.h>

#include "cells/cpu/prepared_run.h"
#include "cells/runtime/compiled_step.h"
#include "cells/record/sequence.h"

namespace tenter::detail {

class StreamLayer {
 public:
  // Throws if the cell cannot be streamed.
  StreamLayer(Cell& cell, const StreamOptions& options, at::ScalarType dtype);
  StreamLayer(const StreamLayer&) = delete;
  StreamLayer& operator=(const StreamLayer&) = delete;

  int64_t features() const { return first_.x.size(2); }
  int64_t output_features() const { return step_->output_width(); }
  const State& state() const { return state_; }

  // Calls the cell once, as the stream would.
  void rehearse(Cell& cell) const;
  void run(loops::Strided in, loops::Strided out, int64_t steps);
  void reset();

 private:
  Sequence first_;  // One step of zeros, from the first state.
  State state_;
  std::shared_ptr<runtime::CompiledStep> step_;
  std::vector<at::Tensor> captured_;
  std::vector<double> scalars_;
  std::vector<loops::Strided> slots_;
  std::unique_ptr<cpu::PreparedRun> run_;
};

}  // namespace tenter::detail
