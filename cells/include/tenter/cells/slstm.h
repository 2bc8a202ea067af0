// sLSTM (Beck et al., 2024) with one head: an exponential input gate, and a sigmoid forget gate.
//
//   i, f, z, o = ih(x) + hh(h)
//   c' = sigmoid(f) c + exp(i) tanh(z)
//   n' = sigmoid(f) n + exp(i)
//   h' = sigmoid(o) c' / n'
//
// The state is {h, c / exp(m), n / exp(m), m}, where m is chosen so that nothing overflows.
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct SLSTMImpl : Cell {
  SLSTMImpl(int64_t in, int64_t hidden)
      : Cell({hidden, hidden, hidden, hidden}),
        ih(register_module("ih", nn::Linear(in, 4 * hidden))),
        hh(register_module("hh",
                           nn::Linear(torch::nn::LinearOptions(hidden, 4 * hidden).bias(false)))) {}

  nn::Linear ih, hh;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = (ih(x) + hh(state[0])).chunk(4, 1);
    const auto log_kept = state[3] - at::softplus(-gates[1]);
    // A zero state has nothing to keep, and its m must not push n' down to 0.
    const auto log_old = at::where(state[2] == 0, gates[0], log_kept);
    const auto m = at::maximum(log_old, gates[0]);
    const auto input = at::exp(gates[0] - m);
    const auto forget = at::exp(log_old - m);
    const auto c = forget * state[1] + input * gates[2].tanh();
    const auto n = forget * state[2] + input;
    const auto h = gates[3].sigmoid() * c / n;
    return {h, {h, c, n, m}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<SLSTMImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(SLSTM);

}  // namespace tenter::cells
