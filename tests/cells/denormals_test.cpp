// Denormal numbers are taken for zero only by steps that cannot tell the two apart.
#include "cells/cpu/denormals.h"

#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

constexpr double kTiny = 1e-40;

Recurrent envelope_follower(double decay) {
  return {cell_of([=](const Tensor& x, const Tensor& s) {
            const Tensor e = decay * s + (1 - decay) * x.abs();
            return Step{x / e, {e}};
          }),
          {.fusion = Fusion::kRequired}};
}

TEST(Denormals, AnEnvelopeThatDecaysInSilenceStillDivides) {
  const Tensor x = torch::zeros({1200, 1, 1});
  x[0].fill_(1);
  const auto [y, last] = envelope_follower(0.9)(x);
  EXPECT_TRUE(y.slice(0, 1).eq(0).all().item<bool>());
  EXPECT_GT(last[0].item<double>(), 0);
}

TEST(Denormals, AlsoInAStream) {
  Stream stream = envelope_follower(0.999)->stream({.features = 1});
  const Tensor x = torch::zeros({144'000, 1, 1});
  x[0].fill_(1);
  stream.process(x, x);
  EXPECT_TRUE(x.slice(0, 1).eq(0).all().item<bool>());
}

TEST(Denormals, EveryWayToTellThemFromZeroGivesTheLoopsResult) {
  const std::vector<std::function<Tensor(const Tensor&)>> functions{
      [](const Tensor& z) { return z / (2 * z); },
      [](const Tensor& z) { return z.log(); },
      [](const Tensor& z) { return z.rsqrt(); },
      [](const Tensor& z) { return z.sqrt(); },
      [](const Tensor& z) { return z.pow(0.25); },
      [](const Tensor& z) { return (z > 0).to(z.dtype()) + z; },
      [](const Tensor& z) { return torch::where(z == 0, z, z + 1); },
      [](const Tensor& z) { return z * 1e20 * 1e20; },
      [](const Tensor& z) { return (z + 1e-41).log(); },
      [](const Tensor& z) { return z.relu() + 1; },
      [](const Tensor& z) { return z.abs() + 1; },
      [](const Tensor& z) { return z.clamp_min(0) + 1; },
      [](const Tensor& z) { return (z - 88.5).sigmoid().log(); },
  };
  // Enough rows for several threads.
  const Tensor x = torch::full({40, 64, 64}, kTiny);
  for (size_t i = 0; i < functions.size(); ++i) {
    SCOPED_TRACE(i);
    expect_fused_equals_plain_loop(
        cell_of([&](const Tensor& z, const Tensor& s) { return Step{functions[i](z), {s}}; }), x);
  }
}

TEST(Denormals, AStateThatGrowsOutOfThemIsKept) {
  const Tensor rate = torch::full({1}, 2.0);
  const std::vector<std::function<Tensor(const Tensor&)>> doublings{
      [](const Tensor& s) { return s * 2; }, [](const Tensor& s) { return s + s; },
      [&](const Tensor& s) { return s * rate; },
      [&](const Tensor& s) { return s.mm(rate.view({1, 1})); }};
  for (const auto& twice : doublings) {
    Recurrent rnn(cell_of([&](const Tensor&, const Tensor& s) { return Step{s, {twice(s)}}; }),
                  {.fusion = Fusion::kRequired});
    const State last = std::get<1>(rnn(torch::zeros({140, 1, 1}), {torch::full({1, 1}, 0x1p-140)}));
    EXPECT_EQ(last[0].item<double>(), 1);
  }
}

TEST(Denormals, AlsoIfATanhBoundsIt) {
  const Tensor x = torch::cat({torch::full({130, 1, 1}, 0.5), torch::full({170, 1, 1}, 2.0)});
  Recurrent rnn(cell_of([](const Tensor& z, const Tensor& s) { return Step{s, {(s * z).tanh()}}; }),
                {.fusion = Fusion::kRequired});
  EXPECT_NEAR(std::get<1>(rnn(x, {torch::ones({1, 1})}))[0].item<double>(), 0.9575, 1e-4);
}

// That is what keeps their speed in silence.
TEST(Denormals, TheGatedLayersStillFlushThem) {
  if (cpu::kFlushBits == 0) GTEST_SKIP() << "this processor is not slowed by them";
  const Tensor x = torch::zeros({1, 1, 2});
  const Tensor tiny = torch::full({1, 1, 3}, kTiny);
  nn::LSTM lstm(torch::nn::LSTMOptions(2, 3).bias(false));
  nn::GRU gru(torch::nn::GRUOptions(2, 3).bias(false));
  for (const bool trains : {false, true}) {
    const torch::AutoGradMode mode(trains);
    EXPECT_FALSE(std::get<0>(lstm(x, std::tuple(tiny, tiny))).any().item<bool>());
    EXPECT_FALSE(std::get<0>(gru(x, tiny)).any().item<bool>());
  }
}

}  // namespace
}  // namespace tenter::testing
