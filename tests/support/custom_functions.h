// Functions with a backward of their own, as users write them, for the tests and the benchmark.
#pragma once

#include <torch/csrc/autograd/custom_function.h>

namespace tenter::testing {

// A step at 0, with the slope of a fast sigmoid.
struct SurrogateSpike : torch::autograd::Function<SurrogateSpike> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x) {
    context->save_for_backward({x});
    return (x > 0).to(x.scalar_type());
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const at::Tensor x = context->get_saved_variables()[0];
    return {gradients[0] / (1 + 10 * x.abs()).pow(2)};
  }
};

struct RoundStraightThrough : torch::autograd::Function<RoundStraightThrough> {
  static at::Tensor forward(torch::autograd::AutogradContext* /*context*/, const at::Tensor& x) {
    return x.round();
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* /*context*/,
                                                 const torch::autograd::variable_list& gradients) {
    return gradients;
  }
};

// Its backward is not linear.
struct ClampedGradient : torch::autograd::Function<ClampedGradient> {
  static at::Tensor forward(torch::autograd::AutogradContext* context, const at::Tensor& x,
                            double limit) {
    context->saved_data["limit"] = limit;
    return x;
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const double limit = context->saved_data["limit"].toDouble();
    return {gradients[0].clamp(-limit, limit), at::Tensor()};
  }
};

// Has two arguments and two results, saves one of each, and gives not quite their derivatives.
struct GatedPair : torch::autograd::Function<GatedPair> {
  static torch::autograd::variable_list forward(torch::autograd::AutogradContext* context,
                                                const at::Tensor& value, const at::Tensor& logit) {
    const at::Tensor gate = logit.sigmoid();
    context->save_for_backward({value, gate});
    return {value * gate, gate};
  }

  static torch::autograd::variable_list backward(torch::autograd::AutogradContext* context,
                                                 const torch::autograd::variable_list& gradients) {
    const torch::autograd::variable_list saved = context->get_saved_variables();
    return {gradients[0] * saved[1], (gradients[0] * saved[0] + gradients[1]).tanh() / 4};
  }
};

}  // namespace tenter::testing
