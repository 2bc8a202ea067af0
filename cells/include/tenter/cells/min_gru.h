// minGRU (Feng et al., 2024): gate and candidate depend on the input alone.
//
//   z, n = ih(x)
//   h' = (1 - sigmoid(z)) h + sigmoid(z) n
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct MinGRUImpl : Cell {
  MinGRUImpl(int64_t in, int64_t hidden)
      : Cell({hidden}), ih(register_module("ih", nn::Linear(in, 2 * hidden))) {}

  nn::Linear ih;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto gates = ih(x).chunk(2, 1);
    const auto update = gates[0].sigmoid();
    const auto h = (1 - update) * state[0] + update * gates[1];
    return {h, {h}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<MinGRUImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(MinGRU);

}  // namespace tenter::cells
