// mLSTM (Beck et al., 2024): each head has a matrix memory. The forget gate is a sigmoid.
//
//   q, k, v, o = ih(x), with k divided by the root of a head's width
//   i, f = gates(x), one number for each head
//   C' = sigmoid(f) C + exp(i) k v^T
//   n' = sigmoid(f) n + exp(i) k
//   h = sigmoid(o) q^T C' / max(|q^T n'|, 1)
//
// The state is {C / exp(m), n / exp(m), m}, where m is chosen so that nothing overflows.
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

#include <cmath>

namespace tenter::cells {

struct MLSTMImpl : Cell {
  MLSTMImpl(int64_t in, int64_t hidden, int64_t heads = 1)
      : Cell(shapes_for(hidden, heads)),
        ih(register_module("ih", nn::Linear(in, 4 * hidden))),
        gates(register_module("gates", nn::Linear(in, 2 * heads))) {}

  nn::Linear ih, gates;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const int64_t heads = state[1].size(1);
    const int64_t width = state[1].size(2);
    const auto qkvo = ih(x).unflatten(1, {4, heads, width}).unbind(1);
    const auto k = qkvo[1] / std::sqrt(width);
    const auto g = gates(x).unsqueeze(2).chunk(2, 1);
    const auto log_kept = state[2] + at::log_sigmoid(g[1]);
    const auto m = at::maximum(log_kept, g[0]).relu();  // Below 0, exp(-m) could overflow.
    const auto forget = at::exp(log_kept - m);
    const auto written = at::exp(g[0] - m) * k;
    const auto c = forget.unsqueeze(3) * state[0] + written.unsqueeze(3) * qkvo[2].unsqueeze(2);
    const auto n = forget * state[1] + written;
    const auto bound = at::maximum((qkvo[0] * n).sum(2, /*keepdim=*/true).abs(), at::exp(-m));
    const auto h = qkvo[3].sigmoid() * (qkvo[0].unsqueeze(3) * c).sum(2) / bound;
    return {h.flatten(1), {c, n, m}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<MLSTMImpl>(ih->options.in_features(), ih->options.out_features() / 4,
                                       gates->options.out_features() / 2);
  }

 private:
  static StateShapes shapes_for(int64_t hidden, int64_t heads) {
    TORCH_CHECK_VALUE(heads > 0 && hidden % heads == 0,
                      "tenter::cells::MLSTM: expected a number of heads that divides the hidden "
                      "width ",
                      hidden, ", but got ", heads, ".");
    return {{heads, hidden / heads, hidden / heads}, {heads, hidden / heads}, {heads, 1}};
  }
};
TORCH_MODULE(MLSTM);

}  // namespace tenter::cells
