#include "bench/scan_runs.h"

#include <torch/csrc/autograd/autograd.h>
#include <torch/utils.h>

namespace tenter::bench {

at::Tensor output_of_scan(const testing::BenchmarkScan& model) {
  return scan(model.step, model.state, model.inputs, {.fusion = Fusion::kRequired}).outputs[0];
}

at::Tensor output_of_loop(const testing::BenchmarkScan& model) {
  // By unbind(), since the backward of each select() would fill a whole sequence.
  std::vector<Tensors> steps(model.inputs[0].size(0));
  for (const at::Tensor& input : model.inputs) {
    for (size_t step = 0; at::Tensor& x : input.unbind()) steps[step++].push_back(std::move(x));
  }
  Tensors state = model.state;
  Tensors outputs;
  for (const Tensors& x : steps) {
    Scanned next = model.step(state, x);
    state = std::move(next.state);
    outputs.push_back(std::move(next.outputs[0]));
  }
  return torch::stack(outputs);
}

std::function<Run()> scanned(ScanWay output_of, MakeScan make, const testing::ScanShape& shape,
                             bool train, const at::TensorOptions& options) {
  return [=]() -> Run {
    torch::manual_seed(0);
    const testing::BenchmarkScan model = make(shape, options);
    if (!train) {
      return [=] {
        const c10::InferenceMode inference;
        return output_of(model);
      };
    }
    Tensors sources = model.inputs;
    sources.insert(sources.end(), model.weights.begin(), model.weights.end());
    for (const at::Tensor& source : sources) source.requires_grad_();
    return [=, gradient = torch::randn_like(model.inputs[0])] {
      return torch::autograd::grad({output_of(model)}, sources, {gradient})[0];
    };
  };
}

}  // namespace tenter::bench
