// Leaky integrate-and-fire neurons, trained by a surrogate gradient (Neftci et al., 2019).
//
//   u = beta v + ih(x)
//   s = 1 where u > threshold, else 0; backward takes its slope as 1 / (1 + 10 |u - threshold|)^2
//   v' = (1 - s) u
//
// The output is s, and the state is {v}.
#pragma once

#include <tenter/cell.h>
#include <tenter/nn.h>
#include <torch/csrc/autograd/custom_function.h>

namespace tenter::cells {

struct LIFImpl : Cell {
  LIFImpl(int64_t in, int64_t hidden, double beta = 0.9, double threshold = 1)
      : Cell({hidden}),
        ih(register_module("ih", nn::Linear(in, hidden))),
        beta(beta),
        threshold(threshold) {}

  nn::Linear ih;
  double beta, threshold;

 protected:
  struct Spike : torch::autograd::Function<Spike> {
    static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& excess) {
      context->save_for_backward({excess});
      return (excess > 0).to(excess.scalar_type());
    }

    static torch::autograd::variable_list backward(
        torch::autograd::AutogradContext* context,
        const torch::autograd::variable_list& gradients) {
      return {gradients[0] / (1 + 10 * context->get_saved_variables()[0].abs()).square()};
    }
  };

  Step step(const at::Tensor& x, const State& state) override {
    const auto u = beta * state[0] + ih(x);
    const auto s = Spike::apply(u - threshold);
    return {s, {(1 - s) * u}};
  }

  std::shared_ptr<Hookable> rebuild() const override {
    return std::make_shared<LIFImpl>(ih->options.in_features(), ih->options.out_features(), beta,
                                     threshold);
  }
};
TORCH_MODULE(LIF);

}  // namespace tenter::cells
