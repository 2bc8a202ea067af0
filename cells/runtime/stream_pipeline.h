// The layers of a stream, the memory between them, and the state to go back to.
#pragma once

#include <deque>
#include <span>

#include "cells/runtime/streamed_step.h"

namespace tenter::runtime {

class StreamPipeline {
 public:
  struct Arrangement {
    int64_t batch;
    int64_t features;
    at::ScalarType dtype;
    int64_t max_steps;
    size_t directions;     // So many layers take one input, and their outputs lie side by side.
    bool stacked_state;    // Each tensor of the state has one more axis in front, for the layers.
    bool whole_sequences;  // As in StreamOptions.
  };

  explicit StreamPipeline(const Arrangement& arrangement) : arranged_(arrangement) {}
  StreamPipeline(const StreamPipeline&) = delete;
  StreamPipeline& operator=(const StreamPipeline&) = delete;

  // Throws if it cannot be streamed. See StreamedStep for `first`.
  void add_layer(record::Recurrence& recurrence, const record::Sequence& first);

  at::ScalarType dtype() const { return arranged_.dtype; }
  int64_t features() const { return arranged_.features; }
  // While layers are being added, that is what the next one takes.
  int64_t output_features() const { return output_features_; }
  int64_t features_of(size_t layer) const { return layers_[layer].features; }
  const StreamedStep& step_of(size_t layer) const { return layers_[layer].step; }

  // The two lie apart, or are the same. Like the resets, it allocates only to throw.
  void run(const loops::Strided& in, const loops::Strided& out, int64_t steps) {
    if (steps == 0 || steps > arranged_.max_steps || arranged_.whole_sequences)
      return run_layers(in, out, steps);
    steps_.front()->set_input(in);
    steps_.back()->set_output(out);
    for (StreamedStep* step : steps_) step->run(steps);
  }
  Shortcut shortcut() {
    const bool is_one_run = steps_.size() == 1 && !arranged_.whole_sequences;
    return is_one_run ? steps_[0]->shortcut(arranged_.max_steps) : Shortcut();
  }

  void reset();
  // Throws unless reset() can take it.
  void check_state(std::span<const at::Tensor> state) const;
  // For a state that has passed that check. An empty one means zeros.
  void reset(std::span<const at::Tensor> state);
  // A copy.
  Tensors state() const;

 private:
  struct Layer {
    Layer(record::Recurrence& recurrence, const record::Sequence& first, int64_t max_steps);

    StreamedStep step;
    int64_t features;
    bool reverse;
    Tensors first_state;
    Tensors start;  // The state of the last reset.
    int64_t first_column = 0;
  };

  void run_layers(loops::Strided in, loops::Strided out, int64_t steps);
  void run_piece(loops::Strided in, const loops::Strided& out, int64_t steps);
  loops::Strided add_buffer(int64_t width);

  Arrangement arranged_;
  int64_t output_features_ = arranged_.features;
  int64_t element_size_ = static_cast<int64_t>(c10::elementSize(arranged_.dtype));
  std::deque<Layer> layers_;
  std::vector<StreamedStep*> steps_;  // Of the layers. Each reads where the one before it writes.
  Tensors buffers_;
  std::vector<loops::Strided> between_;
  // For a copy of the input, if one direction could overwrite it before the other has read it.
  loops::Strided spare_;
};

}  // namespace tenter::runtime
