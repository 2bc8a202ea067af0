#include "cells/runtime/fixed_steps.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <vector>

namespace tenter::runtime {
namespace {

// Enough for the layers of a model, in training and in inference.
constexpr size_t kRememberedCalls = 16;
constexpr int kNoWeight = -1;

struct RememberedCall {
  FixedCall::Key key;
  record::Recording recording;       // Without its graph and its tensors.
  std::vector<int> weights;          // By slot: which of the step's it captured.
  std::weak_ptr<CompiledStep> step;  // The cache of steps decides how long that lives.
};

thread_local std::vector<RememberedCall> remembered_calls;

}  // namespace

std::optional<FixedCall> FixedCall::of(const record::Recurrence& recurrence,
                                       const record::Sequence& sequence, at::ScalarType dtype) {
  std::optional<record::FixedStep> step = recurrence.fixed_step();
  if (!step || sequence.resets.defined() || active_dispatch_mode() ||
      at::autocast::is_autocast_enabled(sequence.device.type())) {
    return std::nullopt;
  }
  Key key{step->equations,
          {static_cast<int64_t>(dtype), static_cast<int64_t>(sequence.device.type()),
           at::GradMode::is_enabled() ? 1 : 0}};
  bool is_usual = true;
  const auto describe = [&](const at::Tensor& tensor, size_t first_axis) {
    is_usual = is_usual && tensor.device() == sequence.device && tensor.scalar_type() == dtype &&
               is_plain(tensor);
    if (!is_usual) return;
    key.second.insert(key.second.end(), {tensor.dim(), tensor.requires_grad() ? 1 : 0});
    key.second.insert(key.second.end(), tensor.sizes().begin() + first_axis, tensor.sizes().end());
  };
  for (const at::Tensor& input : sequence.inputs) describe(input, /*first_axis=*/1);
  for (const at::Tensor& state : sequence.state) describe(state, 0);
  absl::InlinedVector<const void*, 8> addresses;
  for (const at::Tensor* weight : step->weights) {
    if (!weight->defined()) {
      key.second.push_back(kNoWeight);
      continue;
    }
    describe(*weight, 0);
    // Tied weights share a slot.
    if (!is_usual || std::ranges::count(addresses, weight->const_data_ptr()) > 0)
      return std::nullopt;
    addresses.push_back(weight->const_data_ptr());
  }
  if (!is_usual) return std::nullopt;
  return FixedCall(*std::move(step), std::move(key));
}

std::optional<RecordedStep> FixedCall::recall() const {
  const auto found = std::ranges::find(remembered_calls, key_, &RememberedCall::key);
  if (found == remembered_calls.end()) return std::nullopt;
  RecordedStep recalled{found->recording, found->step.lock()};
  if (!recalled.step) {
    remembered_calls.erase(found);
    return std::nullopt;
  }
  recalled.recording.captured.reserve(found->weights.size());
  for (const int weight : found->weights)
    recalled.recording.captured.push_back(weight == kNoWeight ? at::Tensor()
                                                              : *step_.weights[weight]);
  return recalled;
}

void FixedCall::remember(const RecordedStep& recorded) const {
  const record::Recording& whole = recorded.recording;
  RememberedCall call{key_,
                      {.dtype = whole.dtype,
                       .scalars = whole.scalars,
                       .outputs = whole.outputs,
                       .last_state = whole.last_state},
                      {},
                      recorded.step};
  for (const at::Tensor& captured : whole.captured) {
    const auto is_it = [&](const at::Tensor* weight) { return weight->is_same(captured); };
    const auto* const weight = std::ranges::find_if(step_.weights, is_it);
    // What was computed from a weight would have to be computed again.
    if (captured.defined() && weight == step_.weights.end()) return;
    call.weights.push_back(captured.defined() ? static_cast<int>(weight - step_.weights.begin())
                                              : kNoWeight);
  }
  if (remembered_calls.size() == kRememberedCalls) remembered_calls.pop_back();
  remembered_calls.insert(remembered_calls.begin(), std::move(call));
}

}  // namespace tenter::runtime
