#include "cells/runtime/streamed_step.h"

#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>

#include "cells/loops/slot_tensors.h"
#include "cells/passes/tiny_numbers.h"
#include "cells/runtime/faults.h"
#include "cells/runtime/step_cache.h"
#include "cells/runtime/trust.h"

namespace tenter::runtime {

at::Tensor snapshot(const at::Tensor& tensor) {
  return tensor.detach().clone(at::MemoryFormat::Contiguous);
}

void check_streamable(const record::Recurrence& recurrence,
                      const std::optional<record::Obstacle>& obstacle) {
  TORCH_CHECK(!obstacle, "tenter: only a fused cell can be streamed, and ", recurrence.name(),
              " is not: ", obstacle->reason,
              ". Remove the cause, or call the layer on each block with its last state.");
}

StreamedStep::StreamedStep(record::Recurrence& recurrence, const record::Sequence& first,
                           int64_t max_steps)
    : element_size_(first.inputs[0].element_size()) {
  const at::ScalarType dtype = first.inputs[0].scalar_type();
  for (const at::Tensor& tensor : first.state) state_.push_back(snapshot(tensor));
  record::Recording recording = record_step(recurrence, first, {.dtype = dtype});
  check_streamable(recurrence, recording.obstacle);
  TORCH_CHECK(recording.noise.empty(),
              "tenter: a stream cannot draw random numbers, but the step of ", recurrence.name(),
              " does. Call eval() first.");
  TORCH_CHECK(recording.taps.empty(), "tenter: a stream keeps no values but its output, and ",
              recurrence.name(), " has a Capture inside. Destroy that first.");
  const auto expect_dtype = [&](at::ScalarType other) {
    TORCH_CHECK_TYPE(other == dtype, "tenter: a stream holds only ", dtype,
                     " numbers, but the step of ", recurrence.name(), " has ", other,
                     " ones in its state or output, or computes in them.");
  };
  expect_dtype(recording.dtype);
  expect_dtype(recording.outputs[0].dtype);
  for (const at::Tensor& tensor : state_) expect_dtype(tensor.scalar_type());

  const ir::Signature& signature = recording.signature;
  step_ = find_compiled_step(recording.graph, signature);
  check_streamable(recurrence, vet_step(recurrence, first, dtype, *step_, recording,
                                        /*steps=*/INT64_MAX));
  scalars_ = std::move(recording.scalars);
  output_slot_ = signature.slots(ir::Role::kOutput)[0];
  slots_.resize(signature.size());
  for (size_t i = 0; const auto [before, after] : signature.states()) {
    slots_[before] = slots_[after] = strided(state_[i++].view({first.batch, -1}));
  }
  for (int slot = 0; slot < signature.size(); ++slot) {
    if (recording.captured[slot].defined()) {
      slots_[slot] = strided(captured_.emplace_back(snapshot(recording.captured[slot])));
      if (signature[slot].transposed) slots_[slot] = strided(captured_.back().t());
    } else if (signature[slot].role == ir::Role::kFaults) {
      slots_[slot] = strided(faults_ = at::zeros({first.batch, signature[slot].width}, dtype));
    }
  }
  // Before the lines are taken out, which hides that what they delay may decay.
  const bool flush_denormals =
      !passes::can_tell_tiny_from_zero(step_->recorded(), scalars_, /*trains=*/false);
  use_ring_buffers(max_steps);
  is_one_piece_ = rings_.empty() && !faults_.defined();
  const auto prepare =
      dtype == at::kFloat ? cpu::PreparedRun::prepare<float> : cpu::PreparedRun::prepare<double>;
  run_ = prepare(step_->inference().pass.on_cpu(), {.steps = max_steps,
                                                    .batch = first.batch,
                                                    .slots = slots_,
                                                    .scalars = scalars_,
                                                    .flush_denormals = flush_denormals});
}

void StreamedStep::use_ring_buffers(int64_t max_steps) {
  std::optional<passes::StepWithTaps> tapped =
      passes::take_out_delay_lines(step_->recorded(), step_->signature());
  if (!tapped) return;
  const std::vector<int> states = step_->signature().slots(ir::Role::kFirstState);
  step_ = find_compiled_step(tapped->graph, tapped->signature);
  slots_.resize(tapped->signature.size());
  for (const passes::DelayLine& line : tapped->lines) {
    const at::Tensor& state = state_[std::ranges::find(states, line.state.first) - states.begin()];
    const RingBuffer& ring = rings_.emplace_back(line, state, max_steps);
    ring.bind_recent(slots_);
    ring.bind_taps(slots_);
  }
}

Tensors StreamedStep::state() const {
  run_->store_states();
  Tensors copies;
  for (const at::Tensor& tensor : state_) {
    const auto ring =
        std::ranges::find_if(rings_, [&](const RingBuffer& each) { return each.holds(tensor); });
    copies.push_back(ring == rings_.end() ? snapshot(tensor) : ring->current_state());
  }
  return copies;
}

void StreamedStep::set_state(const Tensors& state) {
  for (size_t i = 0; i < state_.size(); ++i) {
    std::memcpy(state_[i].data_ptr(), state[i].const_data_ptr(), state_[i].nbytes());
  }
  for (RingBuffer& ring : rings_) ring.load();
  run_->load_states();
}

void StreamedStep::run_in_pieces(int64_t steps) {
  const auto move_block = [&](int64_t by) {
    for (const int slot : {kInputSlot, output_slot_}) {
      loops::Strided& view = slots_[slot];
      view.data = static_cast<char*>(view.data) + (by * view.step * element_size_);
    }
  };
  if (faults_.defined()) std::memset(faults_.data_ptr(), 0, faults_.nbytes());
  int64_t done = 0;
  while (true) {
    int64_t piece = steps - done;
    for (const RingBuffer& ring : rings_) piece = std::min(piece, ring.bind_taps(slots_));
    run_->run(piece);
    for (RingBuffer& ring : rings_) ring.advance(piece);
    if (done + piece == steps) break;
    done += piece;
    move_block(piece);
  }
  if (done > 0) move_block(-done);
  if (faults_.defined()) throw_faults(faults_);
}

}  // namespace tenter::runtime
