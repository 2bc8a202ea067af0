// A GRU with places for hooks, for the tests and the benchmark.
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::testing {

struct HookableGru : Cell {
  HookableGru(int64_t in, int64_t hidden)
      : Cell({hidden}),
        ih(register_module("ih", nn::Linear(in, 3 * hidden))),
        hh(register_module("hh", nn::Linear(hidden, 3 * hidden))),
        gate(register_module("gate", nn::HookPoint())),
        next(register_module("next", nn::HookPoint())) {}

  nn::Linear ih, hh;
  nn::HookPoint gate;  // The update gate.
  nn::HookPoint next;  // The next state, which is also the output.

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto from_x = ih(x).chunk(3, 1);
    const auto from_h = hh(state[0]).chunk(3, 1);
    const at::Tensor reset = (from_x[0] + from_h[0]).sigmoid();
    const at::Tensor update = gate((from_x[1] + from_h[1]).sigmoid());
    const at::Tensor candidate = (from_x[2] + reset * from_h[2]).tanh();
    const at::Tensor h = next((1 - update) * candidate + update * state[0]);
    return {h, {h}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<HookableGru>(ih->options.in_features(), hh->options.in_features());
  }
};

}  // namespace tenter::testing
