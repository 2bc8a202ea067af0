// What is behind a Stream: the checks of its arguments, its pipeline, and the seal on its layer.
#pragma once

#include <tenter/recurrent.h>
#include <tenter/seal.h>

#include <list>
#include <span>

#include "cells/runtime/stream_pipeline.h"

namespace tenter::detail {

class StreamEngine {
 public:
  struct Source {
    Hookable& root;
    std::span<RecurrentImpl* const> layers;
    bool batch_first;
    bool stacked_state;  // [layers, batch, width]
    size_t directions = 1;
  };

  StreamEngine(const Source& source, const StreamOptions& options);

  int64_t features() const { return active_->features(); }
  int64_t output_features() const { return active_->output_features(); }

  template <class T>
  void process(const T* in, T* out, int64_t steps);
  void process(const at::Tensor& in, const at::Tensor& out);
  void reset();
  void reset(const State& state);
  State state() const { return State(active_->state()); }

 private:
  using Pipeline = runtime::StreamPipeline;

  void add_pipelines(const Source& source, const StreamOptions& options);
  void check_hooks_on_layers(const Source& source) const;
  void add_pipeline(const Source& source, const StreamOptions& options, at::ScalarType dtype);
  void choose_dtype(at::ScalarType dtype);
  template <class T>
  void process_with_all_checks(const T* in, T* out, int64_t steps);

  // What a block of pointers leaves for the next one. Any other call clears it.
  struct DenseBlocks {
    runtime::Shortcut shortcut;
    at::ScalarType dtype = at::ScalarType::Undefined;
    int64_t in_step = 0;  // In elements.
    int64_t out_step = 0;

    void clear() { shortcut.max_steps = 0; }
  };

  DenseBlocks dense_;
  int64_t batch_;
  bool batch_first_;
  // Two if nothing has a dtype: the first samples after a reset then choose between them.
  std::list<Pipeline> pipelines_;
  Pipeline* active_ = nullptr;
  bool dtype_is_chosen_ = false;
  Seal seal_;
};

}  // namespace tenter::detail
