// Runs a recurrent layer on a signal that arrives in blocks, in real time, on the CPU.
//
//   tenter::Stream stream = rnn->stream({.batch = 1, .max_steps = 512});
//   stream.process(in, out, count);  // in the audio callback
//
// A stream has a snapshot of the weights, and holds the state. Any split into blocks gives the
// result of one call. process() and reset() never allocate, lock or wake a thread, unless they
// throw. A stream takes in the traced hooks of its cells and can run no others, so it seals its
// layer: while it lives, adding or removing a hook there or a global one throws. It may outlive the
// layer. One thread at a time may use it.
#pragma once

#include <tenter/export.h>
#include <tenter/state.h>

#include <cstdint>
#include <memory>
#include <vector>

namespace tenter {
namespace detail {
class StreamEngine;
}  // namespace detail

struct TENTER_API StreamOptions {
  int64_t batch = 1;
  // Sizes the working memory. A longer block is taken in pieces.
  int64_t max_steps = 512;
  // The input's width. Needed unless the step takes just one.
  int64_t features = 0;
  // As the layer's call takes them. An empty state means zeros.
  State state;
  std::vector<at::Tensor> constants;
  // Each block is a sequence of its own, of up to max_steps, and starts from the state of the last
  // reset. A reversed or bidirectional layer needs this.
  bool whole_sequences = false;
};

class TENTER_API Stream {
 public:
  explicit Stream(std::unique_ptr<detail::StreamEngine> engine);
  Stream(Stream&& other) noexcept;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();

  // `in` is [steps, batch, features()] and `out` is [steps, batch, output_features()], or with
  // batch_first [batch, steps, ...]. They may be the same memory if they have one shape.
  void process(const float* in, float* out, int64_t steps);
  void process(const double* in, double* out, int64_t steps);
  void process(const at::Tensor& in, const at::Tensor& out);

  // Goes back to the state that the stream began with.
  void reset();
  // Goes to a state in the form that StreamOptions takes, of any strides. If it throws, the stream
  // stays as it was.
  void reset(const State& state);
  // A copy, in the form that StreamOptions takes.
  State state() const;

  int64_t features() const;
  int64_t output_features() const;

 private:
  detail::StreamEngine& engine() const;

  std::unique_ptr<detail::StreamEngine> engine_;
};

}  // namespace tenter
