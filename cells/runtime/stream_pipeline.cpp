#include "cells/runtime/stream_pipeline.h"

#include <ATen/ops/stack.h>
#include <ATen/ops/zeros.h>

#include <algorithm>
#include <cstring>

#include "cells/loops/slot_tensors.h"
#include "cells/runtime/strided_copy.h"

namespace tenter::runtime {
namespace {

loops::Strided from_step(loops::Strided view, int64_t first, int64_t element_size) {
  view.data = static_cast<char*>(view.data) + (first * view.step * element_size);
  return view;
}

}  // namespace

StreamPipeline::Layer::Layer(record::Recurrence& recurrence, const record::Sequence& first,
                             int64_t max_steps)
    : step(recurrence, first, max_steps),
      features(first.inputs[0].size(2)),
      reverse(first.reverse),
      first_state(step.state()),
      start(step.state()) {}

loops::Strided StreamPipeline::add_buffer(int64_t width) {
  return strided(
      buffers_.emplace_back(at::zeros({arranged_.max_steps, arranged_.batch, width}, dtype())));
}

void StreamPipeline::add_layer(record::Recurrence& recurrence, const record::Sequence& first) {
  TORCH_CHECK_VALUE((!first.reverse && arranged_.directions == 1) || arranged_.whole_sequences,
                    "tenter: a stream cannot see the future, so it cannot run a reversed or "
                    "bidirectional layer. If each block is a sequence of its own, set the stream's "
                    "whole_sequences. Else call the layer on the whole sequence.");
  const size_t index = layers_.size();
  const size_t direction = index % arranged_.directions;
  Layer& layer = layers_.emplace_back(recurrence, first, arranged_.max_steps);
  if (index == 0) arranged_.features = layer.features;
  if (direction > 0) {
    const Layer& beside = layers_[index - 1];
    layer.first_column = beside.first_column + beside.step.output_features();
  } else if (index > 0) {
    between_.push_back(add_buffer(output_features_));
    steps_.back()->set_output(between_.back());
    layer.step.set_input(between_.back());
  }
  if (direction + 1 == arranged_.directions)
    output_features_ = layer.first_column + layer.step.output_features();
  if (index == 1 && direction == 1 && output_features_ == features())
    spare_ = add_buffer(features());
  steps_.push_back(&layer.step);
}

void StreamPipeline::run_layers(loops::Strided in, loops::Strided out, int64_t steps) {
  if (arranged_.whole_sequences) {
    TORCH_CHECK_VALUE(steps <= arranged_.max_steps, "tenter: expected a whole sequence of at most ",
                      arranged_.max_steps, " steps, but got ", steps,
                      ". Make the stream with a larger max_steps.");
    for (Layer& layer : layers_) layer.step.set_state(layer.start);
  }
  while (steps > 0) {
    const int64_t piece = std::min(steps, arranged_.max_steps);
    run_piece(in, out, piece);
    steps -= piece;
    in = from_step(in, piece, element_size_);
    out = from_step(out, piece, element_size_);
  }
}

void StreamPipeline::run_piece(loops::Strided in, const loops::Strided& out, int64_t steps) {
  if (in.data == out.data && spare_.data != nullptr && between_.empty()) {
    copy_strided({spare_.data, {spare_.step, spare_.row, spare_.column}},
                 {in.data, {in.step, in.row, in.column}}, {steps, arranged_.batch, features()},
                 element_size_);
    in = spare_;
  }
  auto layer = layers_.begin();
  for (size_t level = 0; level <= between_.size(); ++level) {
    const loops::Strided& both = level < between_.size() ? between_[level] : out;
    for (size_t direction = 0; direction < arranged_.directions; ++direction, ++layer) {
      const auto in_running_order = [&](loops::Strided view) {
        if (!layer->reverse) return view;
        view = from_step(view, steps - 1, element_size_);
        view.step = -view.step;
        return view;
      };
      loops::Strided own = both;
      own.data = static_cast<char*>(own.data) + (layer->first_column * own.column * element_size_);
      layer->step.set_input(in_running_order(in));
      layer->step.set_output(in_running_order(own));
      layer->step.run(steps);
    }
    in = both;
  }
}

void StreamPipeline::reset() {
  for (Layer& layer : layers_) {
    for (size_t i = 0; i < layer.start.size() && arranged_.whole_sequences; ++i) {
      std::memcpy(layer.start[i].data_ptr(), layer.first_state[i].const_data_ptr(),
                  layer.start[i].nbytes());
    }
    layer.step.set_state(layer.first_state);
  }
}

void StreamPipeline::check_state(std::span<const at::Tensor> state) const {
  if (state.empty()) return;
  const size_t leading = arranged_.stacked_state ? 1 : 0;
  for (const Layer& layer : layers_) {
    TORCH_CHECK_VALUE(state.size() == layer.start.size(), "tenter: expected the state to have ",
                      layer.start.size(), " tensor(s), as the stream's has, but got ", state.size(),
                      ".");
    for (size_t i = 0; const at::Tensor& tensor : state) {
      const at::IntArrayRef own = layer.start[i].sizes();
      const auto expected = [&] {
        at::DimVector sizes(leading, std::ssize(layers_));
        sizes.append(own.begin(), own.end());
        return c10::str(at::IntArrayRef(sizes));
      };
      TORCH_CHECK_VALUE(tensor.defined() && tensor.sizes().size() == leading + own.size() &&
                            tensor.sizes().slice(leading) == own &&
                            (leading == 0 || tensor.size(0) == std::ssize(layers_)),
                        "tenter: expected tensor ", i, " of the state to have shape ", expected(),
                        ", as the stream's has, but got ",
                        tensor.defined() ? c10::str(tensor.sizes()) : "an undefined tensor", ".");
      TORCH_CHECK_TYPE(tensor.is_cpu() && is_strided(tensor) && tensor.scalar_type() == dtype(),
                       "tenter: expected tensor ", i, " of the state to be a plain ", dtype(),
                       " tensor on the CPU, but got ", tensor.toString(),
                       ". Convert it with to().");
      ++i;
    }
  }
}

void StreamPipeline::reset(std::span<const at::Tensor> state) {
  const size_t leading = arranged_.stacked_state ? 1 : 0;
  for (int64_t index = 0; Layer& layer : layers_) {
    for (size_t i = 0; i < layer.start.size(); ++i) {
      const at::Tensor& own = layer.start[i];
      if (state.empty()) {
        std::memset(own.data_ptr(), 0, own.nbytes());
        continue;
      }
      auto* data = static_cast<char*>(const_cast<void*>(state[i].const_data_ptr()));
      if (leading == 1) data += index * state[i].stride(0) * element_size_;
      copy_strided({own.data_ptr(), own.strides()}, {data, state[i].strides().slice(leading)},
                   own.sizes(), element_size_);
    }
    layer.step.set_state(layer.start);
    ++index;
  }
}

Tensors StreamPipeline::state() const {
  if (!arranged_.stacked_state) return layers_[0].step.state();
  std::vector<Tensors> by_tensor(layers_[0].start.size());
  for (const Layer& layer : layers_) {
    for (size_t i = 0; at::Tensor& tensor : layer.step.state())
      by_tensor.at(i++).push_back(std::move(tensor));
  }
  Tensors stacked;
  for (const Tensors& of_layers : by_tensor) stacked.push_back(at::stack(of_layers));
  return stacked;
}

}  // namespace tenter::runtime
