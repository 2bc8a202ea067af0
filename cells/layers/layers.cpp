#include <ATen/ops/cat.h>
#include <ATen/ops/dropout.h>
#include <tenter/parametrize.h>
#include <tenter/stacked.h>

#include <algorithm>

#include "cells/layers/stacked_state.h"
#include "cells/layers/stream_engine.h"
#include "module/tools/uncomputed.h"

namespace tenter::detail {

// A call's arguments with the steps first, a batch axis, and one state for each child.
struct Layers::Batch {
  at::Tensor x;
  std::vector<State> states;
  SequenceOptions extra;
  std::vector<State> reset_to;

  SequenceOptions extra_of(size_t layer) const {
    SequenceOptions own = extra;
    own.reset_to.assign(reset_to[layer].begin(), reset_to[layer].end());
    return own;
  }
};

std::string Layers::layer_name(size_t index) const {
  return c10::str("l", index / directions_, index % directions_ == 1 ? "_reverse" : "");
}

void Layers::add_layer(const std::shared_ptr<Cell>& cell) {
  const RecurrentOptions options{.reverse = layers_.size() % directions_ == 1};
  layers_.push_back(
      register_module(layer_name(layers_.size()), std::make_shared<RecurrentImpl>(cell, options)));
}

void Layers::check_may_drop_child(const std::string& name) const {
  for (size_t i = 0; i < layers_.size(); ++i) {
    TORCH_CHECK(name != layer_name(i), "tenter: \"", name, "\" is a fixed part of ", this->name(),
                ". Build a new one with the layers that you want.");
  }
}

RecurrentImpl& Layers::layer(int64_t index, bool reverse) const {
  const size_t count = layers_.size() / directions_;
  TORCH_CHECK_INDEX(index >= 0 && std::cmp_less(index, count) && (!reverse || directions_ == 2),
                    "tenter: asked for layer ", index, reverse ? " in reverse" : "", ", but ",
                    name(), " has ", count, " layer(s) in ", directions_, " direction(s).");
  return *layers_[(index * directions_) + (reverse ? 1 : 0)];
}

void Layers::set_fusion(Fusion fusion) {
  for (const auto& layer : layers_) layer->options.fusion = fusion;
}

void Layers::set_schedule(Schedule schedule) {
  for (const auto& layer : layers_) layer->options.schedule = schedule;
}

Layers::Batch Layers::as_batch(const at::Tensor& x, const State& state,
                               const SequenceOptions& extra) const {
  const Arrangement arranged = arrangement();
  TORCH_CHECK_VALUE(
      x.defined() && (x.dim() == 2 || x.dim() == 3) && x.size(-1) == arranged.input_width,
      "tenter: expected input of shape [", arranged.batch_first ? "batch, steps" : "steps, batch",
      ", ", arranged.input_width, "] or [steps, ", arranged.input_width, "] for ", name(),
      ", but got ", shape_of(x), ".");
  check_against_parameters(*this, x, mixes_precisions(layers_[0]->cell(), x, state));
  Batch batch{.x = x, .extra = extra};
  State stacked = state;
  at::Tensor& resets = batch.extra.resets;
  if (x.dim() == 2) {
    batch.x = x.unsqueeze(1);
    if (resets.defined()) resets = resets.unsqueeze(-1);
    for (size_t i = 0; i < state.size(); ++i) {
      const StateShapes& shapes = layers_[0]->cell().state_shapes();
      TORCH_CHECK_VALUE(
          state[i].defined() && (i >= shapes.size() || state[i].dim() == std::ssize(shapes[i]) + 1),
          "tenter: expected a state of shape [layers * directions, width] with input "
          "that has no batch axis, but got ",
          shape_of(state[i]), ".");
      stacked[i] = state[i].unsqueeze(1);
    }
  } else if (arranged.batch_first) {
    batch.x = x.transpose(0, 1);
    if (resets.defined()) {
      check_resets(resets, x);
      resets = resets.t();
    }
  }
  batch.states = unstack(stacked, layers_.size());
  batch.reset_to = unstack(State(extra.reset_to), layers_.size());
  return batch;
}

RecurrentImpl::Result Layers::run(const at::Tensor& x, const State& state,
                                  const SequenceOptions& extra) {
  const CachedParametrizations cached(*this);
  const Arrangement arranged = arrangement();
  Batch batch = as_batch(x, state, extra);
  at::Tensor& y = batch.x;
  std::vector<State>& states = batch.states;
  for (size_t first = 0; first < layers_.size(); first += directions_) {
    if (first > 0) y = at::dropout(y, arranged.dropout, is_training());
    std::vector<at::Tensor> outputs(directions_);
    const auto both = directions_ == 1 ? std::nullopt
                                       : RecurrentImpl::run_side_by_side(
                                             {layers_[first].get(), layers_[first + 1].get()}, y,
                                             std::span<const State, 2>(&states[first], 2),
                                             {batch.extra_of(first), batch.extra_of(first + 1)});
    for (size_t i = first; i < first + directions_; ++i) {
      std::tie(outputs[i - first], states[i]) =
          both ? (*both)[i - first] : layers_[i]->forward(y, states[i], batch.extra_of(i));
    }
    y = directions_ == 1 ? outputs[0] : at::cat(outputs, 2);
  }

  State last = stack(states);
  if (x.dim() == 3) return {arranged.batch_first ? y.transpose(0, 1) : y, std::move(last)};
  for_each_tensor(last, [](at::Tensor& tensor) { tensor = tensor.squeeze(1); });
  return {y.squeeze(1), std::move(last)};
}

Plan Layers::explain_layers(const at::Tensor& x, const State& state, const SequenceOptions& extra) {
  const UncomputedParametrizations uncomputed(*this);
  const Batch batch = as_batch(x, state, extra);
  const int64_t inner_width = arrangement().output_width * static_cast<int64_t>(directions_);
  at::Tensor input = batch.x;
  Plan whole{.fused = true};
  for (size_t i = 0; i < layers_.size(); ++i) {
    const auto [plan, output] = layers_[i]->preview(input, batch.states[i], batch.extra_of(i));
    if (!plan.fused) return {.reason = c10::str("in \"", layer_name(i), "\", ", plan.reason)};
    if (i == 0 || plan.schedule == Schedule::kPerStep) whole.schedule = plan.schedule;
    whole.graph += c10::str("// ", layer_name(i), "\n", plan.graph);
    whole.code += c10::str("// ", layer_name(i), "\n", plan.code);
    if ((i + 1) % directions_ != 0) continue;
    input = x.new_zeros({}, output.dtype())
                .expand({input.size(0), input.size(1), inner_width})
                .set_requires_grad(output.requires_grad());
  }
  return whole;
}

Stream Layers::stream(StreamOptions options) {
  const Arrangement arranged = arrangement();
  TORCH_CHECK(layers_.size() == directions_ || arranged.dropout == 0 || !is_training(),
              "tenter: a stream cannot draw random numbers, but ", name(),
              " has dropout between its layers. Call eval() first.");
  if (options.features == 0) options.features = arranged.input_width;
  std::vector<RecurrentImpl*> layers(layers_.size());
  std::ranges::transform(layers_, layers.begin(), [](const auto& layer) { return layer.get(); });
  return Stream(
      std::make_unique<StreamEngine>(StreamEngine::Source{*this, layers, arranged.batch_first,
                                                          /*stacked_state=*/true, directions_},
                                     options));
}

}  // namespace tenter::detail
