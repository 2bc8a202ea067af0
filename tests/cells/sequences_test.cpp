// Lengths, resets, constants, directions, noise and extreme lengths: fused, and stepwise.
#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

class Sequences : public ::testing::TestWithParam<Fusion> {
 protected:
  Sequences() { torch::manual_seed(5); }

  template <class AnyCell>
  static Recurrent make(const std::shared_ptr<AnyCell>& cell, RecurrentOptions options = {}) {
    options.fusion = GetParam();
    cell->to(torch::kDouble);
    return {cell, options};
  }
  static Tensor random(at::IntArrayRef sizes) { return torch::randn(sizes, torch::kDouble); }

  // Its output is f(x), and its state is left as it is.
  static Recurrent mapping(std::function<Tensor(const Tensor&)> f) {
    return make(std::make_shared<LambdaCell>(
        std::vector<int64_t>{1}, std::vector<std::vector<int64_t>>{},
        [f = std::move(f)](const Tensor& x, const State& state, const auto&) {
          return Step{f(x), state};
        }));
  }
};

INSTANTIATE_TEST_SUITE_P(FusedOrNot, Sequences, ::testing::Values(Fusion::kRequired, Fusion::kOff),
                         [](const auto& info) { return info.index == 0 ? "Fused" : "Stepwise"; });

TEST_P(Sequences, EachRowAndEpisodeEqualsItselfRunAlone) {
  for (int choice = 0; choice < 8; ++choice) {
    SCOPED_TRACE(choice);
    Recurrent rnn = make(std::make_shared<MaskedLstmCell>(3, 5), {.reverse = choice % 2 == 1});
    SequenceOptions extra{.constants = {random({6, 5})}};
    if (choice / 2 % 2 == 1) extra.lengths = torch::tensor({4, 0, 7, 1, 4, 6}, torch::kInt);
    if (choice / 4 == 1) extra.resets = random({7, 6}) > 0.5;
    expect_equals_rows_alone(rnn, random({7, 6, 3}), extra);
  }
}

TEST_P(Sequences, LengthsAcrossBandsThreadsAndLargeWeights) {
  for (const bool reverse : {false, true}) {
    for (const auto& [batch, hidden] : {std::pair(203, 24), {5, 300}}) {
      Recurrent rnn = make(std::make_shared<GruCell>(4, hidden), {.reverse = reverse});
      expect_equals_rows_alone(rnn, random({5, batch, 4}), {.lengths = torch::randint(6, {batch})});
    }
  }
}

TEST_P(Sequences, WithLengthsALossOnTheOutputOrOneStateAlone) {
  Recurrent rnn = make(std::make_shared<LstmCell>(2, 3));
  const Tensor x = random({4, 3, 2}).requires_grad_();
  const Tensor c = random({3, 3}).requires_grad_();
  for (const int result : {0, 1}) {
    const auto loss = [&](const Result& out) {
      return (result == 0 ? std::get<0>(out) : std::get<1>(out)[1]).sum();
    };
    const auto actual = torch::autograd::grad(
        {loss(rnn(x, {c * 2, c}, {.lengths = torch::tensor({2, 4, 0})}))}, {x, c});
    Tensor expected = result == 1 ? c[2].sum() : torch::zeros({}, torch::kDouble);
    for (const int64_t row : {0, 1}) {
      const Tensor first = c.narrow(0, row, 1);
      expected =
          expected + loss(plain_loop(rnn->cell(), x.narrow(1, row, 1).narrow(0, 0, 2 + (2 * row)),
                                     {first * 2, first}));
    }
    const auto wanted = torch::autograd::grad({expected}, {x, c});
    EXPECT_TRUE(is_close(actual[0], wanted[0]));
    EXPECT_TRUE(is_close(actual[1], wanted[1]));
  }
}

TEST_P(Sequences, BatchFirst) {
  const auto cell = std::make_shared<StarCell>(2, 3);
  const Tensor x = random({5, 4, 2});
  const Tensor resets = random({5, 4}) > 0;
  const Tensor y =
      std::get<0>(make(cell, {.batch_first = true})(x.transpose(0, 1), {}, {.resets = resets.t()}));
  EXPECT_TRUE(is_close(y.transpose(0, 1), std::get<0>(make(cell)(x, {}, {.resets = resets}))));
}

TEST_P(Sequences, NoStepsKeepTheStateAndPassItsGradientOn) {
  const auto wider = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    return Step{torch::cat({x * p[0], state[0]}, 1), {state[0].tanh()}};
  };
  Recurrent rnn = make(std::make_shared<LambdaCell>(std::vector<int64_t>{3},
                                                    std::vector<std::vector<int64_t>>{{2}}, wider));
  for (const int64_t steps : {0, 2}) {
    const Tensor h = random({4, 3}).requires_grad_();
    const Tensor lengths = steps == 0 ? Tensor() : torch::zeros({4}, torch::kLong);
    const auto [y, last] = rnn(random({steps, 4, 2}), {h}, {.lengths = lengths});
    EXPECT_TRUE(y.equal(torch::zeros({steps, 4, 5}, torch::kDouble)));
    EXPECT_TRUE(last[0].equal(h));
    y.sum().backward({}, /*retain_graph=*/true);
    (3 * last[0]).sum().backward();
    EXPECT_TRUE(h.grad().equal(torch::full_like(h, 3)));
  }
}

TEST_P(Sequences, EachStepDrawsAnewAndBackwardAndTheSeedRepeatIt) {
  const std::vector<std::tuple<std::function<Tensor(const Tensor&)>, double, double>> cases{
      {[](const Tensor& x) { return torch::dropout(x, 0.2, true); }, 1, 0.5},
      {[](const Tensor& x) { return x * (torch::rand_like(x) < 0.5); }, 0.5, 0.5},
      {[](const Tensor& x) { return x * torch::bernoulli(x.detach() * 0.1); }, 0.1, 0.3},
      {[](const Tensor& x) {
         return x * torch::bernoulli(torch::full(x.sizes(), 0.9, x.options()));
       },
       0.9, 0.3},
      {[](const Tensor& x) { return x * x.new_empty(x.sizes()).bernoulli_(0.9); }, 0.9, 0.3},
      {[](const Tensor& x) { return x * torch::empty_like(x).uniform_(2, 5); }, 3.5, 0.866},
      {[](const Tensor& x) { return x * torch::empty_like(x).normal_(1, 2); }, 1, 2},
      {[](const Tensor& x) { return x * torch::randn(x.sizes(), x.options()); }, 0, 1}};
  for (const auto& [f, mean, deviation] : cases) {
    SCOPED_TRACE(mean);
    Recurrent rnn = mapping(f);
    const Tensor x = torch::ones({20, 25, 20}, torch::kDouble).requires_grad_();
    torch::manual_seed(1);
    const Tensor y = std::get<0>(rnn(x));
    EXPECT_NEAR(y.mean().item<double>(), mean, 0.05 * deviation);
    for (const int64_t axis : {0, 1, 2}) {
      EXPECT_NEAR(y.var(at::IntArrayRef(axis), /*unbiased=*/true).mean().sqrt().item<double>(),
                  deviation, 0.06 * deviation);
    }
    y.sum().backward();
    EXPECT_TRUE(is_close(x.grad(), y));
    EXPECT_FALSE(std::get<0>(rnn(x)).equal(y));
    torch::manual_seed(1);
    rnn->explain(x);
    EXPECT_TRUE(std::get<0>(rnn(x)).equal(y));
  }
}

TEST_P(Sequences, ZoneoutKeepsSomeOfTheState) {
  const auto step = [](const Tensor& x, const State& state, const auto&) {
    const Tensor h = torch::where(torch::rand_like(x) < 0.25, state[0], state[0] + x);
    return Step{h, {h}};
  };
  Recurrent rnn = make(std::make_shared<LambdaCell>(std::vector<int64_t>{50},
                                                    std::vector<std::vector<int64_t>>{}, step));
  const Tensor x = torch::ones({40, 10, 50}, torch::kDouble).requires_grad_();
  const Tensor count = std::get<1>(rnn(x))[0];
  count.sum().backward();
  EXPECT_NEAR(count.mean().item<double>(), 30, 0.5);
  EXPECT_TRUE(x.grad().sum(0).equal(count));
}

TEST(Sequence, ASecondDerivativeWithEveryOption) {
  torch::manual_seed(5);
  const auto cell = std::make_shared<MaskedLstmCell>(2, 3);
  cell->to(torch::kDouble);
  const Tensor x = torch::randn({4, 3, 2}, torch::kDouble).requires_grad_();
  const SequenceOptions extra{.lengths = torch::tensor({3, 0, 2}),
                              .resets = torch::rand({4, 3}) > 0.6,
                              .constants = {torch::randn({3, 3}, torch::kDouble)}};
  const auto second = [&](Fusion fusion) {
    const Tensor y =
        std::get<0>(Recurrent(cell, {.fusion = fusion, .reverse = true})(x, {}, extra));
    const Tensor first = torch::autograd::grad({y.square().sum()}, {x}, {}, true, true)[0];
    return torch::autograd::grad({first.square().sum()}, cell->parameters())[0];
  };
  EXPECT_TRUE(is_close(second(Fusion::kRequired), second(Fusion::kOff)));
}

TEST(Sequence, SeventyThousandStepsTrainInEvalMode) {
  const auto step = [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
    const Tensor h = state[0].mm(torch::eye(2, x.options())) + x * p[0];
    return Step{h, {h}};
  };
  const auto cell = std::make_shared<LambdaCell>(std::vector<int64_t>{2},
                                                 std::vector<std::vector<int64_t>>{{2}}, step);
  Recurrent rnn(cell, {.fusion = Fusion::kRequired});
  rnn->to(torch::kDouble);
  rnn->eval();
  const Tensor x = torch::randn({70'000, 2, 2}, torch::kDouble);
  const auto [y, last] = rnn(x);
  last[0].sum().backward();
  EXPECT_TRUE(is_close(y, x.cumsum(0) * cell->p[0]));
  EXPECT_TRUE(is_close(cell->p[0].grad(), x.sum(0).sum(0)));
}

TEST(Sequence, LeavesTheFloatingPointModeOfEveryThreadAlone) {
  Recurrent rnn(std::make_shared<GruCell>(8, 64), {.fusion = Fusion::kRequired});
  std::get<0>(rnn(torch::randn({20, 12, 8}))).sum().backward();
  const Tensor halved = torch::full({1 << 20}, std::numeric_limits<float>::min()) * 0.5;
  EXPECT_TRUE(halved.view(torch::kInt).eq(1 << 22).all().item<bool>());
}

}  // namespace
}  // namespace tenter::testing
