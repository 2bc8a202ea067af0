// Peephole LSTM (Gers and Schmidhuber, 2000): the gates also see the cell. The state is {h, c}.
//
//   i, f, g, o = ih(x) + hh(h)
//   c' = sigmoid(f + peep_f c) c + sigmoid(i + peep_i c) tanh(g)
//   h' = sigmoid(o + peep_o c') tanh(c')
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct PeepholeLSTMImpl : Cell {
  PeepholeLSTMImpl(int64_t in, int64_t hidden)
      : Cell({hidden, hidden}),
        ih(register_module("ih", nn::Linear(in, 4 * hidden))),
        hh(register_module("hh",
                           nn::Linear(torch::nn::LinearOptions(hidden, 4 * hidden).bias(false)))),
        peep_i(register_parameter("peep_i", at::zeros({hidden}))),
        peep_f(register_parameter("peep_f", at::zeros({hidden}))),
        peep_o(register_parameter("peep_o", at::zeros({hidden}))) {}

  nn::Linear ih, hh;
  at::Tensor peep_i, peep_f, peep_o;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = (ih(x) + hh(state[0])).chunk(4, 1);
    const auto input = at::sigmoid(gates[0] + peep_i * state[1]);
    const auto forget = at::sigmoid(gates[1] + peep_f * state[1]);
    const auto c = forget * state[1] + input * gates[2].tanh();
    const auto h = at::sigmoid(gates[3] + peep_o * c) * c.tanh();
    return {h, {h, c}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<PeepholeLSTMImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(PeepholeLSTM);

}  // namespace tenter::cells
