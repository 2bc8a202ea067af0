#include "cells/runtime/fixed_steps.h"

#include <ATen/autocast_mode.h>
#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <ranges>
#include <span>
#include <vector>

#include "cells/cuda/target.h"
#include "cells/record/shape.h"

namespace tenter::runtime {
namespace {

using Words = record::FixedStep::Words;
using Weights = std::span<const at::Tensor* const>;

// Enough for the layers of a model, in training and in inference.
constexpr size_t kRememberedCalls = 32;

// How a captured tensor comes from the step's weights.
struct Origin {
  enum Way : uint8_t { kNothing, kItself, kTransposed, kReshaped };

  at::Tensor take_from(Weights weights) const {
    if (way == kNothing) return {};
    const at::Tensor& whole = *weights[weight];
    if (way == kItself) return whole;
    return way == kTransposed ? whole.t() : whole.view(sizes);
  }

  Way way = kNothing;
  size_t weight = 0;
  at::DimVector sizes;
};

std::optional<Origin> origin_of(const at::Tensor& captured, Weights weights) {
  if (!captured.defined()) return Origin();
  absl::InlinedVector<size_t, 2> aliases;
  for (size_t i = 0; i < weights.size(); ++i) {
    if (weights[i]->is_same(captured)) return Origin{Origin::kItself, i};
    if (weights[i]->defined() && weights[i]->is_alias_of(captured)) aliases.push_back(i);
  }
  // Of weights that share memory, an address does not tell which one a view was taken of.
  if (aliases.size() != 1) return std::nullopt;
  const at::Tensor& whole = *weights[aliases[0]];
  if (whole.storage_offset() != captured.storage_offset() || whole.numel() != captured.numel() ||
      whole.dtype() != captured.dtype() || whole.is_complex() ||
      whole.requires_grad() != captured.requires_grad() || !whole.is_non_overlapping_and_dense()) {
    return std::nullopt;
  }
  if (whole.is_contiguous() && captured.is_contiguous())
    return Origin{Origin::kReshaped, aliases[0], at::DimVector(captured.sizes())};
  const bool is_transposed =
      whole.dim() == 2 &&
      std::ranges::equal(whole.sizes(), captured.sizes() | std::views::reverse) &&
      std::ranges::equal(whole.strides(), captured.strides() | std::views::reverse);
  return is_transposed ? std::optional(Origin{Origin::kTransposed, aliases[0]}) : std::nullopt;
}

struct RememberedCall {
  Words key;
  record::Recording recording;  // Without its graph and its tensors.
  std::vector<Origin> origins;  // By slot.
  int64_t nesting;
  std::weak_ptr<CompiledStep> step;  // The cache of steps decides how long that lives.
};

thread_local std::vector<RememberedCall> remembered_calls;

void add_words(Words& key, auto... words) { (key.push_back(static_cast<int64_t>(words)), ...); }

void add_kind_of(const at::Tensor& tensor, size_t first_axis, Words& key) {
  add_words(key, tensor.dim(), tensor.scalar_type(), tensor.key_set().raw_repr(),
            tensor.device().index(), tensor.requires_grad());
  key.insert(key.end(), tensor.sizes().begin() + first_axis, tensor.sizes().end());
}

}  // namespace

std::optional<FixedCall> FixedCall::of(record::Recurrence& recurrence,
                                       const record::Sequence& sequence, at::ScalarType dtype) {
  std::optional<record::FixedStep> call = recurrence.fixed_step();
  if (!call || sequence.resets.defined() || active_dispatch_mode() ||
      at::autocast::is_autocast_enabled(sequence.device.type())) {
    return std::nullopt;
  }
  Words& key = call->equations;
  // A step that changes its state's dtypes is recorded for as many steps as that goes on.
  const int64_t steps = std::min(sequence.steps, std::ssize(sequence.state) + 2);
  add_words(key, dtype, c10::get_default_dtype_as_scalartype(), at::GradMode::is_enabled(),
            c10::InferenceMode::is_enabled(), cuda::serves(sequence.device), steps,
            sequence.inputs.size(), sequence.state.size());
  for (const auto& [tensors, first_axis] : {std::pair(&sequence.inputs, 1), {&sequence.state, 0}}) {
    for (const at::Tensor& tensor : *tensors) {
      if (!is_plain(tensor)) return std::nullopt;
      add_kind_of(tensor, first_axis, key);
      add_words(key, record::lies_in_order_from(tensor, first_axis));
    }
  }
  const Weights weights = call->weights;
  for (size_t i = 0; i < weights.size(); ++i) {
    const at::Tensor& weight = *weights[i];
    add_words(key, weight.defined());
    if (!weight.defined()) continue;
    // Tied weights share a slot.
    const auto is_tied = [&](const at::Tensor* other) { return other->is_same(weight); };
    if (!is_plain(weight) || std::ranges::any_of(weights.first(i), is_tied)) return std::nullopt;
    add_kind_of(weight, 0, key);
    add_words(key, weight.is_leaf(), weight.storage_offset());
    key.insert(key.end(), weight.strides().begin(), weight.strides().end());
  }
  return FixedCall(recurrence, *std::move(call));
}

std::optional<RecordedStep> FixedCall::recall() const {
  const auto found = std::ranges::find(remembered_calls, call_.equations, &RememberedCall::key);
  if (found == remembered_calls.end()) return std::nullopt;
  RecordedStep recalled{found->recording, found->step.lock()};
  if (!recalled.step) {
    remembered_calls.erase(found);
    return std::nullopt;
  }
  recalled.recording.captured.reserve(found->origins.size());
  for (const Origin& origin : found->origins)
    recalled.recording.captured.push_back(origin.take_from(call_.weights));
  recurrence_->note_recall(found->nesting);
  return recalled;
}

void FixedCall::remember(const RecordedStep& recorded) const {
  const record::Recording& whole = recorded.recording;
  if (whole.has_worked_on_weights || !whole.noise.empty()) return;
  std::vector<Origin> origins;
  for (const at::Tensor& captured : whole.captured) {
    std::optional<Origin> origin = origin_of(captured, call_.weights);
    if (!origin) return;
    origins.push_back(*std::move(origin));
  }
  const std::optional<int64_t> nesting = recurrence_->fixed_nesting();
  if (!nesting) return;
  if (remembered_calls.size() == kRememberedCalls) remembered_calls.pop_back();
  remembered_calls.insert(remembered_calls.begin(), {call_.equations,
                                                     {.dtype = whole.dtype,
                                                      .scalars = whole.scalars,
                                                      .outputs = whole.outputs,
                                                      .last_state = whole.last_state},
                                                     std::move(origins),
                                                     *nesting,
                                                     recorded.step});
}

}  // namespace tenter::runtime
