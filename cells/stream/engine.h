// The layers of a stream, and the memory between them.
#pragma once

#include <tenter/recurrent.h>
#include <tenter/seal.h>

#include <deque>
#include <span>

#include "cells/stream/layer.h"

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

  int64_t features() const { return layers_.front().features(); }
  int64_t output_features() const { return layers_.back().output_features(); }

  void process(const void* in, void* out, int64_t steps, at::ScalarType dtype);
  void process(const at::Tensor& in, const at::Tensor& out);
  void reset();
  State state() const;

 private:
  void check_dtype(at::ScalarType dtype) const;
  void run(graph::Strided in, graph::Strided out, int64_t steps);

  int64_t batch_;
  int64_t max_steps_;
  bool batch_first_;
  bool stacked_state_;
  at::ScalarType dtype_;
  std::deque<StreamLayer> layers_;
  std::vector<at::Tensor> between_;
  Seal seal_;
};

}  // namespace tenter::detail
