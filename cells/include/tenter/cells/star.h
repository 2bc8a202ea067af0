// STAR (Turkoglu et al., 2021): one gate. Published forms differ; in this one k keeps the state.
//
//   k  = sigmoid(x_k(x) + h_k(h))
//   h' = tanh(k h + (1 - k) tanh(x_z(x)))
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct StarImpl : Cell {
  StarImpl(int64_t in, int64_t hidden)
      : Cell({hidden}),
        x_z(register_module("x_z", nn::Linear(in, hidden))),
        x_k(register_module("x_k", nn::Linear(in, hidden))),
        h_k(register_module("h_k", nn::Linear(hidden, hidden))) {}

  nn::Linear x_z, x_k, h_k;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto k = at::sigmoid(x_k(x) + h_k(state[0]));
    const auto h = at::tanh(k * state[0] + (1 - k) * at::tanh(x_z(x)));
    return {h, {h}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<StarImpl>(x_z->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(Star);

}  // namespace tenter::cells
