// The layers of a stream, and the memory between them.
#pragma once

#include <tenter/recurrent.h>
#include <tenter/seal.h>

#include <deque>
#include <list>
#include <span>

#include "cells/layers/stream_layer.h"

namespace tenter::detail {

class StreamEngine {
 public:
  struct Source {
    Hookable& root;
    std::span<RecurrentImpl* const> layers;
    bool batch_first;
    bool stacked_state;  // [layers, batch, width]
  };

  StreamEngine(const Source& source, const StreamOptions& options);

  int64_t features() const { return active_->layers.front().features(); }
  int64_t output_features() const { return active_->layers.back().output_features(); }

  void process(const void* in, void* out, int64_t steps, at::ScalarType dtype);
  void process(const at::Tensor& in, const at::Tensor& out);
  void reset();
  State state() const;

 private:
  struct Pipeline {
    at::ScalarType dtype;
    std::deque<StreamLayer> layers;
    std::vector<at::Tensor> between;
  };

  void add_pipelines(const Source& source, const StreamOptions& options);
  void check_hooks_on_layers(const Source& source) const;
  void add_pipeline(const Source& source, const StreamOptions& options, at::ScalarType dtype);
  void choose_dtype(at::ScalarType dtype);
  void run(loops::Strided in, loops::Strided out, int64_t steps);

  int64_t batch_;
  int64_t max_steps_;
  bool batch_first_;
  bool stacked_state_;
  // Two if nothing has a dtype: the first samples after a reset then choose between them.
  std::list<Pipeline> pipelines_;
  Pipeline* active_ = nullptr;
  bool has_run_ = false;
  Seal seal_;
};

}  // namespace tenter::detail
