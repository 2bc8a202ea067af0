// Mamba's block (Gu and Dao, 2023) with `hidden` channels, each of which has `modes` numbers.
//
//   v, z = in_proj(x)
//   u = silu(the causal convolution of each channel of v, over the last `window` steps)
//   r, B, C = x_proj(u)
//   dt = softplus(dt_proj(r))
//   h' = exp(-dt exp(a_log)) h + dt u B
//   y = out_proj((h' . C + d u) silu(z))
//
// The state is {h, the last `window` values of v}.
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

#include <cmath>

namespace tenter::cells {

struct MambaImpl : Cell {
  MambaImpl(int64_t in, int64_t hidden, int64_t modes = 16, int64_t window = 4)
      : Cell(StateShapes{{hidden, modes}, {window, hidden}}),
        in_proj(register_module("in_proj", nn::Linear(unbiased(in, 2 * hidden)))),
        x_proj(register_module("x_proj",
                               nn::Linear(unbiased(hidden, rank_for(hidden) + (2 * modes))))),
        dt_proj(register_module("dt_proj", nn::Linear(rank_for(hidden), hidden))),
        out_proj(register_module("out_proj", nn::Linear(unbiased(hidden, hidden)))),
        conv_weight(register_parameter("conv_weight",
                                       (2 * at::rand({window, hidden}) - 1) / std::sqrt(window))),
        conv_bias(register_parameter("conv_bias", at::zeros({hidden}))),
        a_log(register_parameter("a_log", at::arange(1, modes + 1).log().repeat({hidden, 1}))),
        d(register_parameter("d", at::ones({hidden}))) {
    dt_proj->bias.detach().uniform_(-6.9, -2.3);  // So that dt starts between 0.001 and 0.1.
  }

  nn::Linear in_proj, x_proj, dt_proj, out_proj;
  at::Tensor conv_weight, conv_bias, a_log, d;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const int64_t modes = a_log.size(1);
    const auto vz = in_proj(x).chunk(2, 1);
    const auto recent = at::cat({state[1].slice(1, 1), vz[0].unsqueeze(1)}, 1);
    const auto u = at::silu((recent * conv_weight).sum(1) + conv_bias);
    const auto rbc = x_proj(u).split_with_sizes({rank_for(d.size(0)), modes, modes}, 1);
    const auto dt = at::softplus(dt_proj(rbc[0]));
    const auto h = at::exp(dt.unsqueeze(2) * -a_log.exp()) * state[0] +
                   (dt * u).unsqueeze(2) * rbc[1].unsqueeze(1);
    const auto y = (h * rbc[2].unsqueeze(1)).sum(2) + d * u;
    return {out_proj(y * at::silu(vz[1])), {h, recent}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<MambaImpl>(in_proj->options.in_features(), a_log.size(0), a_log.size(1),
                                       conv_weight.size(0));
  }

 private:
  static int64_t rank_for(int64_t hidden) { return (hidden + 15) / 16; }
  static torch::nn::LinearOptions unbiased(int64_t in, int64_t out) {
    return torch::nn::LinearOptions(in, out).bias(false);
  }
};
TORCH_MODULE(Mamba);

}  // namespace tenter::cells
