// The memory of a stream's delay line. Nothing in it moves: the taps and the push do.
#pragma once

#include <ATen/core/Tensor.h>

#include <span>

#include "cells/loops/strided.h"
#include "cells/passes/delay_lines.h"

namespace tenter::runtime {

class RingBuffer {
 public:
  // `state` is the line as the step has it, contiguous. Only load() reads it.
  RingBuffer(passes::DelayLine line, at::Tensor state, int64_t max_steps);

  bool holds(const at::Tensor& state) const { return state_.is_same(state); }
  void load();
  // A new tensor like `state`, of the line as it is now.
  at::Tensor current_state() const;

  // Points the slots of DelayLine::recent at their memory, for good.
  void bind_recent(std::span<loops::Strided> slots) const;
  // Points the taps and the push at the next step. Returns how many steps can run from there
  // before one of them wraps, or a tap would read what those steps push.
  int64_t bind_taps(std::span<loops::Strided> slots) const;
  void advance(int64_t steps);

 private:
  // Between a state and rows that have its oldest value first.
  void transfer(const at::Tensor& rows, const at::Tensor& state, bool into_rows) const;

  passes::DelayLine line_;
  at::Tensor state_;
  int64_t capacity_;  // More than the line's length, so that no push overwrites a piece's taps.
  at::Tensor rows_;   // [capacity, batch, width]
  at::Tensor recent_;
  loops::Strided first_row_;
  int64_t row_bytes_;
  int64_t now_ = 0;  // The row of the next push.
};

}  // namespace tenter::runtime
