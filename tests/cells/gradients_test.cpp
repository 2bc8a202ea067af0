// The fused node among the features of autograd.
#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using Shapes = std::vector<std::vector<int64_t>>;
using Parameters = LambdaCell::Parameters;

class Gradients : public ::testing::Test {
 protected:
  Gradients() { torch::manual_seed(3); }

  template <class AnyCell>
  static Recurrent fused(const std::shared_ptr<AnyCell>& cell) {
    cell->to(torch::kDouble);
    return Recurrent(cell, {.fusion = Fusion::kRequired});
  }

  Tensor x = torch::randn({4, 3, 5}, torch::kDouble);
};

TEST_F(Gradients, FromEachResultAlone) {
  for (const size_t result : {0, 1, 2}) {
    expect_fused_equals_plain_loop(std::make_shared<LstmCell>(5, 6), x, {},
                                   {.results_in_loss = {result}});
  }
}

TEST_F(Gradients, AnUnusedResultWithAnInfiniteSlopeMakesNoNan) {
  // The output and the second state are always sqrt(0).
  const auto body = [](const Tensor& x, const State& state, const Parameters& p) {
    const Tensor h = (x + state[0].mm(p[0])).tanh();
    const Tensor root = (h - h.detach()).sqrt();
    return Step{root, {h, root + 1}};
  };
  const auto cell = std::make_shared<LambdaCell>(std::vector<int64_t>{5, 5}, Shapes{{5, 5}}, body);
  expect_fused_equals_plain_loop(cell, x, {}, {.results_in_loss = {1}});
}

TEST_F(Gradients, AnInfiniteSlopeInTheLastStepsUnusedStateMakesNoNan) {
  const auto body = [](const Tensor& x, const State& state, const Parameters&) {
    return Step{state[0] * 2, {x.sqrt()}};
  };
  x = x.abs();
  x[-1].zero_();
  expect_fused_equals_plain_loop(
      std::make_shared<LambdaCell>(std::vector<int64_t>{5}, Shapes{}, body), x, {},
      {.results_in_loss = {0}});
}

TEST_F(Gradients, PassBetweenStatesThatSwap) {
  const auto body = [](const Tensor& x, const State& state, const Parameters& p) {
    return Step{x, {state[1], (state[0].mm(p[0]) + x).tanh()}};
  };
  const auto cell = std::make_shared<LambdaCell>(std::vector<int64_t>{5, 5}, Shapes{{5, 5}}, body);
  expect_fused_equals_plain_loop(cell, x, {}, {.results_in_loss = {1}});
}

TEST_F(Gradients, StayUndefinedForFrozenAndUnusedParameters) {
  const auto body = [](const Tensor& x, const State& state, const Parameters& p) {
    return Step{torch::linear(state[0], p[0], p[1]),
                {(torch::linear(state[0], p[2], p[3]) + x).tanh()}};
  };
  const auto cell =
      std::make_shared<LambdaCell>(std::vector<int64_t>{5}, Shapes{{2, 5}, {2}, {5, 5}, {5}}, body);
  cell->p[3].set_requires_grad(false);
  std::get<1>(fused(cell)(x))[0].sum().backward();
  for (const int unused : {0, 1, 3}) EXPECT_FALSE(cell->p[unused].grad().defined()) << unused;
  EXPECT_TRUE(cell->p[2].grad().defined());
}

TEST_F(Gradients, TheOutputMayBeChangedInPlace) {
  Recurrent rnn = fused(std::make_shared<StarCell>(5, 6));
  const State state = random_state(rnn->cell(), x);
  const Tensor weight = rnn->parameters().back();
  const auto gradient = [&](const Result& result) {
    const Tensor loss = std::get<0>(result).relu_().sum();
    return torch::autograd::grad({loss}, {weight})[0];
  };
  EXPECT_TRUE(is_close(gradient(rnn(x, state)), gradient(plain_loop(rnn->cell(), x, state))));
}

TEST_F(Gradients, BackwardRunsTwiceOnlyWithRetainGraph) {
  Recurrent rnn = fused(std::make_shared<GruCell>(5, 6));
  const Tensor loss = std::get<0>(rnn(x)).sum();
  loss.backward({}, /*retain_graph=*/true);
  const Tensor once = rnn->parameters()[0].grad().clone();
  loss.backward();
  EXPECT_TRUE(rnn->parameters()[0].grad().equal(once * 2));
  EXPECT_THAT([&] { loss.backward(); }, fails_with("a second time"));
}

TEST_F(Gradients, AWeightChangedBeforeBackwardIsAnError) {
  Recurrent rnn = fused(std::make_shared<GruCell>(5, 6));
  const Tensor loss = std::get<0>(rnn(x)).sum();
  rnn->parameters()[2].detach().mul_(2);
  EXPECT_THAT([&] { loss.backward(); }, fails_with("modified by an inplace operation"));
}

TEST_F(Gradients, ALazilyNegatedSeedCounts) {
  Recurrent rnn = fused(std::make_shared<GruCell>(5, 6));
  const Tensor y = std::get<0>(rnn(x));
  const Tensor seed = torch::randn_like(y);
  const auto gradient = [&](const Tensor& g) {
    return torch::autograd::grad({y}, {rnn->parameters()[0]}, {g}, true)[0];
  };
  EXPECT_TRUE(is_close(gradient(seed._neg_view()), -gradient(seed)));
}

// The gradients of a gradient penalty.
std::vector<Tensor> second_derivatives(const Result& result, const std::vector<Tensor>& sources) {
  const Tensor loss = std::get<0>(result).square().sum() + std::get<1>(result)[0].sum();
  Tensor penalty = torch::zeros({}, torch::kDouble);
  for (const Tensor& g : torch::autograd::grad({loss}, sources, {}, true, /*create_graph=*/true)) {
    penalty = penalty + g.square().sum();
  }
  return torch::autograd::grad({penalty}, sources);
}

void check_second_derivatives(Recurrent rnn, const Tensor& x,
                              const std::function<void()>& after_forward) {
  std::vector<Tensor> sources = rnn->parameters();
  sources.push_back(x.requires_grad_());
  // A state made from a parameter reaches it by two routes.
  State state = random_state(rnn->cell(), x);
  state[0] = state[0] * sources[0].sum();
  const Result expected = plain_loop(rnn->cell(), x, state);
  state[0] = state[0].detach() / sources[0].sum().detach() * sources[0].sum();
  const Result actual = rnn(x, state);
  after_forward();
  const std::vector<Tensor> right = second_derivatives(expected, sources);
  const std::vector<Tensor> found = second_derivatives(actual, sources);
  for (size_t i = 0; i < sources.size(); ++i) EXPECT_TRUE(is_close(found[i], right[i])) << i;
}

TEST_F(Gradients, SecondDerivativesMatch) {
  check_second_derivatives(fused(std::make_shared<LayerNormLstmCell>(5, 6)), x, [] {});
  check_second_derivatives(fused(std::make_shared<StarCell>(5, 6)), x, [] {});
}

TEST_F(Gradients, SecondDerivativesAreOfTheStepAsItWas) {
  double factor = 2;
  const auto cell = cell_around(5, [&](const Tensor& z) {
    return torch::where(z > 0, torch::gelu(z).pow(2), torch::softplus(z) * factor) + z.clamp(0, 1);
  });
  check_second_derivatives(fused(cell), x, [&] { factor = 7; });
}

}  // namespace
}  // namespace tenter::testing
