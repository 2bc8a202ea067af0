// IndRNN (Li et al., 2018): each unit sees only its own past.
//
//   h' = relu(ih(x) + u h)
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>

namespace tenter::cells {

struct IndRNNImpl : Cell {
  IndRNNImpl(int64_t in, int64_t hidden)
      : Cell({hidden}),
        ih(register_module("ih", nn::Linear(in, hidden))),
        u(register_parameter("u", at::rand({hidden}))) {}

  nn::Linear ih;
  at::Tensor u;

 protected:
  Step step(const at::Tensor& x, const State& state) override {
    const auto h = at::relu(ih(x) + u * state[0]);
    return {h, {h}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<IndRNNImpl>(ih->options.in_features(), state_widths()[0]);
  }
};
TORCH_MODULE(IndRNN);

}  // namespace tenter::cells
