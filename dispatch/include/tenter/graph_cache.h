// Records a model's work once for each form of input, and replays it while a guard holds.
// cuda_graphs.h has the recorder for CUDA graphs.
//
//   tenter::GraphCache graphs(*model, [&](at::TensorList in) { return std::vector{model(in[0])}; },
//                             tenter::record_cuda_graph);
//   torch::Tensor y = graphs({x})[0];
//
// The first call of a form runs as usual, the second records, and later ones replay. With grad mode
// on, or with a hook on anything that the call reaches, it runs as usual too. Results are the
// caller's to keep. Use it from one thread and stream at a time, and keep the model alive.
#pragma once

#include <tenter/export.h>
#include <tenter/guard.h>

#include <functional>
#include <memory>
#include <vector>

namespace tenter {

using TensorFunction = std::function<std::vector<at::Tensor>(at::TensorList inputs)>;

struct TENTER_API RecordedGraph {
  std::vector<at::Tensor> outputs;
  // Fills `outputs` from what the recorded inputs hold now.
  std::function<void()> replay;
};

// Records what `function` would do to `inputs`, without doing it.
using GraphRecorder =
    std::function<RecordedGraph(const TensorFunction& function, at::TensorList inputs)>;

struct TENTER_API GraphCacheOptions {
  // Each holds the memory of a whole call. The one that was used longest ago makes room.
  size_t max_graphs = 8;
};

class TENTER_API GraphCache {
 public:
  template <std::derived_from<torch::nn::Module> Root>
  GraphCache(const Root& root, TensorFunction function, GraphRecorder recorder,
             GraphCacheOptions options = {})
      : GraphCache(&root, std::move(function), std::move(recorder), options) {
    detail::note_module_size<Root>();
  }
  GraphCache(GraphCache&& other) noexcept;
  GraphCache& operator=(GraphCache&& other) noexcept;
  ~GraphCache();

  // All inputs must be dense and on one device.
  std::vector<at::Tensor> operator()(at::TensorList inputs);

  // How many graphs it holds.
  size_t size() const;

 private:
  class State;

  GraphCache(const torch::nn::Module* root, TensorFunction function, GraphRecorder recorder,
             GraphCacheOptions options);

  std::unique_ptr<State> state_;
};

}  // namespace tenter
