// A step that is recorded once and then runs block after block on the CPU, without allocating. It
// has a snapshot of what the step captured, and holds the state.
#pragma once

#include "cells/cpu/prepared_run.h"
#include "cells/record/recording.h"
#include "cells/runtime/compiled_step.h"
#include "cells/runtime/ring_buffer.h"

namespace tenter::runtime {

// Throws if there is an obstacle.
void check_streamable(const record::Recurrence& recurrence,
                      const std::optional<record::Obstacle>& obstacle);

// All that a block needs if it has the strides of the one before it: two stores and a call.
struct Shortcut {
  int64_t max_steps = 0;  // 0 if there is none.
  loops::Strided* in = nullptr;
  loops::Strided* out = nullptr;
  cpu::PreparedRun* run = nullptr;
};

class StreamedStep {
 public:
  // `first` is one step of one input, from the first state. Throws if it cannot be streamed.
  StreamedStep(record::Recurrence& recurrence, const record::Sequence& first, int64_t max_steps);
  StreamedStep(const StreamedStep&) = delete;
  StreamedStep& operator=(const StreamedStep&) = delete;

  int64_t output_features() const { return step_->signature()[output_slot_].width; }
  // A copy.
  Tensors state() const;
  // Each is contiguous, and has the shape and dtype of its tensor in the state.
  void set_state(const Tensors& state);

  // They hold for all later runs. These three are inline, since a block may be a single sample.
  void set_input(const loops::Strided& in) { slots_[kInputSlot] = in; }
  void set_output(const loops::Strided& out) { slots_[output_slot_] = out; }
  // From 1 to `max_steps`.
  void run(int64_t steps) { is_one_piece_ ? run_->run(steps) : run_in_pieces(steps); }
  Shortcut shortcut(int64_t max_steps) {
    return {is_one_piece_ ? max_steps : 0, &slots_[kInputSlot], &slots_[output_slot_], run_.get()};
  }

 private:
  static constexpr int kInputSlot = 0;  // As in every recording.

  void run_in_pieces(int64_t steps);
  void use_ring_buffers(int64_t max_steps);

  bool is_one_piece_ = false;  // There is no ring to move, and no fault to read.
  int64_t element_size_;
  Tensors state_;  // Of a delay line, only what it was last set to.
  std::vector<RingBuffer> rings_;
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
