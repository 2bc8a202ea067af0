#include "cells/runtime/ring_buffer.h"

#include <ATen/ops/empty_like.h>

#include <algorithm>

#include "cells/loops/slot_tensors.h"
#include "cells/runtime/strided_copy.h"

namespace tenter::runtime {

RingBuffer::RingBuffer(passes::DelayLine line, at::Tensor state, int64_t max_steps)
    : line_(std::move(line)),
      state_(std::move(state)),
      capacity_(line_.length + max_steps),
      rows_(state_.new_zeros({capacity_, state_.size(0), line_.width()})),
      recent_(state_.new_zeros({state_.size(0), int64_t{line_.recent} * line_.width()})),
      first_row_(strided(rows_)),
      row_bytes_(first_row_.step * rows_.element_size()) {
  load();
}

void RingBuffer::transfer(const at::Tensor& rows, const at::Tensor& state, bool into_rows) const {
  const int64_t width = line_.width();
  const int64_t length = line_.length;
  const int64_t inner = line_.inner;
  const std::array<int64_t, 4> row_strides{
      width, inner, line_.newest_first ? -first_row_.step : first_row_.step, 1};
  const std::array<int64_t, 4> state_strides{length * width, length * inner, inner, 1};
  const StridedNumbers in_rows{
      static_cast<char*>(rows.data_ptr()) + (line_.newest_first ? (length - 1) * row_bytes_ : 0),
      row_strides};
  const StridedNumbers in_state{state.data_ptr(), state_strides};
  copy_strided(into_rows ? in_rows : in_state, into_rows ? in_state : in_rows,
               {state.size(0), line_.outer, length, inner}, state.element_size());
}

void RingBuffer::load() {
  transfer(rows_, state_, /*into_rows=*/true);
  now_ = line_.length;
  if (line_.recent == 0) return;
  const int64_t width = line_.width();
  copy_strided({recent_.data_ptr(), {line_.recent * width, width, 1}},
               {static_cast<char*>(first_row_.data) + ((now_ - line_.recent) * row_bytes_),
                {width, first_row_.step, 1}},
               {state_.size(0), line_.recent, width}, state_.element_size());
}

at::Tensor RingBuffer::current_state() const {
  at::Tensor state = at::empty_like(state_);
  transfer(rows_.roll(line_.length - now_, 0).contiguous(), state, /*into_rows=*/false);
  return state;
}

void RingBuffer::bind_recent(std::span<loops::Strided> slots) const {
  slots[line_.state.first] = slots[line_.state.last] = strided(recent_);
}

int64_t RingBuffer::bind_taps(std::span<loops::Strided> slots) const {
  int64_t room = line_.taps.empty() ? capacity_ : line_.taps.front().delay;
  const auto bind = [&](int slot, int64_t row) {
    slots[slot] = first_row_;
    slots[slot].data = static_cast<char*>(first_row_.data) + (row * row_bytes_);
    room = std::min(room, capacity_ - row);
  };
  bind(line_.push_slot, now_);
  for (const auto [delay, slot] : line_.taps)
    bind(slot, now_ - delay + (now_ < delay ? capacity_ : 0));
  return room;
}

void RingBuffer::advance(int64_t steps) {
  now_ += steps;
  if (now_ == capacity_) now_ = 0;
}

}  // namespace tenter::runtime
