// Light GRU (Ravanelli et al., 2018): no reset gate, and a rectified candidate. The paper's batch
// norm spans all steps and rows, which no single step sees, so layer norm takes its place.
//
//   z, n = norm(ih(x)) + hh(h)
//   h' = sigmoid(z) h + (1 - sigmoid(z)) relu(n)
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct LiGRUImpl : Cell {
  LiGRUImpl(int64_t in, int64_t hidden)
      : Cell({hidden}),
        ih(register_module("ih", nn::Linear(torch::nn::LinearOptions(in, 2 * hidden).bias(false)))),
        hh(register_module("hh",
                           nn::Linear(torch::nn::LinearOptions(hidden, 2 * hidden).bias(false)))),
        norm(register_module("norm", nn::LayerNorm(torch::nn::LayerNormOptions({2 * hidden})))) {}

  nn::Linear ih, hh;
  nn::LayerNorm norm;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = (norm(ih(x)) + hh(state[0])).chunk(2, 1);
    const auto keep = gates[0].sigmoid();
    const auto h = keep * state[0] + (1 - keep) * gates[1].relu();
    return {h, {h}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<LiGRUImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(LiGRU);

}  // namespace tenter::cells
