// What happens to a model or its arguments between forward and backward, and what explain() leaves.
#include <torch/torch.h>

#include <thread>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

// It reads a buffer that it only subtracts, and the loop saves neither its input nor its state.
struct CentredCell : LstmCell {
  CentredCell() : LstmCell(3, 4) {}
  Tensor mean = register_buffer("mean", torch::randn({3}));

  Step step(const Tensor& x, const State& state) override {
    return LstmCell::step(x - mean, {state[0], state[1] + 0});
  }
};

struct Changed {
  Recurrent rnn{std::make_shared<CentredCell>(), {.fusion = Fusion::kRequired}};
  Tensor x = torch::randn({5, 2, 3});
  State state = random_state(rnn->cell(), x);
};

TEST(BetweenThePasses, WhatTheLoopAllowsLeavesTheGradientRight) {
  const auto renew = [](const Tensor& tensor) { tensor.set_data(torch::randn_like(tensor)); };
  const std::vector<std::function<void(Changed&)>> changes{
      [](Changed& c) { c.rnn->to(torch::kDouble); },
      [](Changed& c) { c.rnn->to(torch::kBFloat16); },
      [](Changed& c) { c.rnn->buffers()[0].add_(1); },
      [](Changed& c) { c.rnn->parameters()[1].detach().add_(1); },
      [](Changed& c) { c.x.zero_(); },
      [](Changed& c) { c.x.resize_({1}); },
      [](Changed& c) { c.state[0].zero_(), c.state[1].zero_(); },
      [&](Changed& c) { std::ranges::for_each(c.rnn->parameters(), renew); },
      [&](Changed& c) { renew(c.x), renew(c.rnn->buffers()[0]), renew(c.state[0]); },
      [](Changed& c) { c.rnn->buffers()[0].set_data(torch::zeros({1})); },
  };
  for (size_t i = 0; i < changes.size(); ++i) {
    Changed c;
    const auto expected = torch::autograd::grad(
        {std::get<0>(plain_loop(c.rnn->cell(), c.x, c.state)).sum()}, c.rnn->parameters());
    const Tensor loss = std::get<0>(c.rnn(c.x, c.state)).sum();
    changes[i](c);
    loss.backward();
    for (size_t k = 0; k < expected.size(); ++k) {
      EXPECT_TRUE(is_close(c.rnn->parameters()[k].grad(), expected[k])) << i << ", " << k;
    }
  }
}

TEST(BetweenThePasses, ADropInLayerMayBeConverted) {
  for (const torch::Dtype dtype : {torch::kDouble, torch::kBFloat16}) {
    nn::GRU gru(3, 40);
    gru->set_fusion(Fusion::kRequired);
    const Tensor x = torch::randn({5, 2, 3});
    const auto expected = torch::autograd::grad({std::get<0>(gru(x)).sum()}, gru->parameters());
    const Tensor y = std::get<0>(gru(x));
    gru->to(dtype);
    y.sum().backward();
    for (size_t k = 0; k < expected.size(); ++k) {
      EXPECT_TRUE(is_close(gru->parameters()[k].grad(), expected[k])) << k;
    }
  }
}

TEST(BetweenThePasses, ADifferentiableGradientIsThatOfTheForwardPassToo) {
  const Tensor gain = torch::randn({3}, torch::requires_grad());
  const Tensor offset = torch::randn({3});
  Recurrent rnn(cell_of([&](const Tensor& x, const Tensor& s) {
                  const Tensor h = (x + s * gain + offset).tanh();
                  return Step{h, {h.mean(1, true)}};
                }),
                {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({4, 2, 3});
  const Tensor first = torch::randn({2, 1});
  const Tensor expected = torch::autograd::grad({std::get<0>(rnn(x, {first})).sum()}, {gain})[0];
  const Tensor loss = std::get<0>(rnn(x, {first})).sum();
  for (const Tensor& each : {x, first, offset}) each.data().add_(1);
  EXPECT_TRUE(is_close(torch::autograd::grad({loss}, {gain}, {}, true, true)[0], expected));
}

TEST(BetweenThePasses, ASecondDerivativeIsRightOrRefused) {
  Recurrent rnn(std::make_shared<GruCell>(30, 30), {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({3, 2, 30});
  const Tensor loss = std::get<0>(rnn(x)).sum();
  rnn->parameters()[0].detach().add_(1);
  EXPECT_THAT([&] { torch::autograd::grad({loss}, rnn->parameters(), {}, true, true); },
              fails_with("modified by an inplace operation"));
}

TEST(Results, RequireAGradientOnlyWhereTheLoopsDo) {
  const auto step = [](const Tensor& x, const State& s, const LambdaCell::Parameters& p) {
    const Tensor h = (x * p[0] + s[0]).tanh();
    return Step{h, {h, s[1] + 1, s[2] + (h > 0), h.detach()}};
  };
  Recurrent rnn(std::make_shared<LambdaCell>(std::vector<int64_t>{2, 1, 2, 2},
                                             std::vector<std::vector<int64_t>>{{2}}, step),
                {.fusion = Fusion::kRequired});
  State state;
  for (int batch = 0; batch < 2; ++batch) {
    const auto [y, last] = rnn(torch::randn({3, 2, 2}), state);
    y.sum().backward();
    for (size_t i = 0; i < last.size(); ++i) EXPECT_EQ(last[i].requires_grad(), i == 0) << i;
    state = last;
    state[0] = state[0].detach();
  }
  EXPECT_EQ(state[1][0].item<int>(), 6);
}

TEST(Explain, ChangesNeitherTheModelNorTheGenerator) {
  const auto next_output = [](bool explains) {
    torch::manual_seed(6);
    nn::GRU gru(torch::nn::GRUOptions(3, 8).num_layers(2));
    spectral_norm(*gru, "weight_hh_l0");
    drop_connect(*gru, "weight_hh_l1", 0.5);
    weight_norm(*gru, "weight_ih_l1");
    gru->parameters().back().detach().normal_();
    Recurrent noisy(cell_around(8, [](const Tensor& z) { return torch::dropout(z, 0.5, true); }));
    spectral_norm(*noisy->cell().register_module("unused", nn::Linear(4, 4)));
    const Tensor x = torch::randn({4, 2, 3});
    if (explains) {
      EXPECT_TRUE(gru->explain(x).fused);
      EXPECT_TRUE(noisy->explain(torch::zeros({4, 2, 8})).fused);
    }
    std::vector<Tensor> all{std::get<0>(noisy(std::get<0>(gru(x)))).flatten()};
    for (const Tensor& buffer : gru->buffers()) all.push_back(buffer);
    for (const Tensor& buffer : noisy->buffers()) all.push_back(buffer);
    return torch::cat(all);
  };
  const Tensor after_explain = next_output(true);
  EXPECT_TRUE(after_explain.equal(next_output(false)));
}

TEST(Explain, LendsNoPlaceholderToAnotherThread) {
  const auto cell = std::make_shared<StarCell>(3, 3);
  weight_norm(*cell->h_k);
  cell->h_k->named_parameters()["parametrizations.weight.original0"].detach().mul_(3);
  Recurrent rnn(cell);
  const torch::NoGradGuard no_grad;
  const Tensor x = torch::randn({1, 2, 3});
  const Tensor expected = cell->h_k(x);
  const std::jthread explains([&](const std::stop_token& stop) {
    while (!stop.stop_requested()) rnn->explain(x), std::this_thread::yield();
  });
  for (int i = 0; i < 300; ++i) ASSERT_TRUE(cell->h_k(x).equal(expected)) << i;
}

TEST(Explain, LeavesTheValuesOfAnOuterScope) {
  nn::GRU gru(3, 8);
  weight_norm(*gru, "weight_hh_l0");
  gru->named_parameters()["parametrizations.weight_hh_l0.original0"].detach().mul_(3);
  const Tensor x = torch::randn({4, 2, 3});
  const Tensor expected = std::get<0>(gru(x));
  std::optional<CachedParametrizations> cached;
  {
    const torch::NoGradGuard no_grad;
    cached.emplace(*gru);
  }
  EXPECT_TRUE(gru->explain(x).fused);
  const torch::NoGradGuard no_grad;
  EXPECT_TRUE(is_close(std::get<0>(gru(x)), expected));
}

}  // namespace
}  // namespace tenter::testing
