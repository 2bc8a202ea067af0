// Layer-norm LSTM (Ba et al., 2016). Published forms differ; this is the one in PyTorch's
// benchmarks/fastrnns, which carries the normalised cell state. The state is {h, c}.
//
//   i, f, g, o = norm_ih(ih(x)) + norm_hh(hh(h))
//   c' = norm_c(sigmoid(f) c + sigmoid(i) tanh(g))
//   h' = sigmoid(o) tanh(c')
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct LayerNormLSTMImpl : Cell {
  LayerNormLSTMImpl(int64_t in, int64_t hidden)
      : Cell({hidden, hidden}),
        ih(register_module("ih", nn::Linear(torch::nn::LinearOptions(in, 4 * hidden).bias(false)))),
        hh(register_module("hh",
                           nn::Linear(torch::nn::LinearOptions(hidden, 4 * hidden).bias(false)))),
        norm_ih(
            register_module("norm_ih", nn::LayerNorm(torch::nn::LayerNormOptions({4 * hidden})))),
        norm_hh(
            register_module("norm_hh", nn::LayerNorm(torch::nn::LayerNormOptions({4 * hidden})))),
        norm_c(register_module("norm_c", nn::LayerNorm(torch::nn::LayerNormOptions({hidden})))) {}

  nn::Linear ih, hh;
  nn::LayerNorm norm_ih, norm_hh, norm_c;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = (norm_ih(ih(x)) + norm_hh(hh(state[0]))).chunk(4, 1);
    const auto c = norm_c(gates[1].sigmoid() * state[1] + gates[0].sigmoid() * gates[2].tanh());
    const auto h = gates[3].sigmoid() * c.tanh();
    return {h, {h, c}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<LayerNormLSTMImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(LayerNormLSTM);

}  // namespace tenter::cells
