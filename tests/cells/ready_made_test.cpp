// The cells of tenter/cells.h: fused, and true to the equations at the top of their files.
#include <tenter/cells.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

template <class Holder>
class ReadyMade : public ::testing::Test {
 protected:
  ReadyMade() { torch::manual_seed(2); }
};
using ReadyMadeCells = ::testing::Types<cells::Star, cells::LayerNormLSTM, cells::PeepholeLSTM,
                                        cells::IndRNN, cells::LiGRU, cells::SLSTM, cells::MinGRU,
                                        cells::Mamba, cells::MLSTM, cells::LIF>;
TYPED_TEST_SUITE(ReadyMade, ReadyMadeCells);

TYPED_TEST(ReadyMade, IsFusedOnTheCpuAndOnAnEmulatedGpuAndClones) {
  const TypeParam cell(3, 19);
  const Tensor x = torch::randn({6, 5, 3}, torch::kDouble);
  Recurrent rnn = scheduled(cell.ptr(), Schedule::kAuto, x);
  const State reached = std::get<1>(rnn(x)).detach();
  expect_equals_plain_loop(rnn, x, cell->zero_state(5, x.options()));
  expect_equals_plain_loop(rnn, x, reached);
  Recurrent copy(std::dynamic_pointer_cast<RecurrentImpl>(rnn->clone()));
  EXPECT_TRUE(std::get<0>(copy(x)).equal(std::get<0>(rnn(x))));

  const Emulation emulation;
  Recurrent emulated = scheduled(TypeParam(3, 19).ptr(), Schedule::kResident, x);
  expect_equals_plain_loop(emulated, x.clone(), cell->zero_state(5, x.options()));
}

TYPED_TEST(ReadyMade, Stacks) {
  Stacked rnn([](int64_t in, int64_t hidden) { return TypeParam(in, hidden); },
              {.input_size = 3, .hidden_size = 6, .num_layers = 2});
  rnn->set_fusion(Fusion::kRequired);
  rnn->to(torch::kDouble);
  const Tensor x = torch::randn({6, 5, 3}, torch::kDouble);
  Tensor expected = x;
  for (const int64_t layer : {0, 1}) {
    Cell& cell = rnn->layer(layer).cell();
    expected = std::get<0>(plain_loop(cell, expected, cell.zero_state(5, x.options())));
  }
  const auto [head, reached] = rnn(x.slice(0, 0, 2));
  EXPECT_TRUE(is_close(torch::cat({head, std::get<0>(rnn(x.slice(0, 2), reached))}), expected));
}

TEST(ReadyMadeEquations, SlstmEqualsItsUnstabilisedFormAndSurvivesLargeGates) {
  cells::SLSTM cell(3, 4);
  Recurrent rnn(cell, {.fusion = Fusion::kRequired});
  const Tensor x = torch::randn({8, 2, 3});
  Tensor h = torch::zeros({2, 4});
  Tensor c = h;
  Tensor n = h;
  for (const Tensor& input : x.unbind()) {
    const auto g = (cell->ih(input) + cell->hh(h)).chunk(4, 1);
    c = g[1].sigmoid() * c + g[0].exp() * g[2].tanh();
    n = g[1].sigmoid() * n + g[0].exp();
    h = g[3].sigmoid() * c / n;
  }
  EXPECT_TRUE(is_close(std::get<1>(rnn(x))[0], h));

  const Tensor y = std::get<0>(rnn(x * 1000));
  y.sum().backward();
  EXPECT_LE(y.abs().max().item<double>(), 1.0001);
  EXPECT_TRUE(cell->hh->weight.grad().isfinite().all().item<bool>());
}

TEST(ReadyMadeEquations, APeepholeLstmWithBlindPeepholesIsTheStockLstm) {
  cells::PeepholeLSTM cell(3, 4);
  torch::nn::LSTM stock(3, 4);
  const torch::NoGradGuard no_grad;
  const std::vector<Tensor> weights = stock->parameters();
  cell->ih->weight.copy_(weights[0]);
  cell->hh->weight.copy_(weights[1]);
  cell->ih->bias.copy_(weights[2] + weights[3]);
  const Tensor x = torch::randn({8, 2, 3});
  EXPECT_TRUE(is_close(std::get<0>(Recurrent(cell)(x)), std::get<0>(stock(x))));
}

TEST(ReadyMadeEquations, MambaEqualsItsFormOverWholeSequences) {
  cells::Mamba cell(3, 20, /*modes=*/5, /*window=*/3);
  const Tensor x = torch::randn({8, 2, 3}, torch::kDouble);
  Recurrent rnn = scheduled(cell.ptr(), Schedule::kAuto, x);
  const auto vz = cell->in_proj(x).chunk(2, 2);
  const Tensor convolved = torch::conv1d(torch::constant_pad_nd(vz[0].permute({1, 2, 0}), {2, 0}),
                                         cell->conv_weight.t().unsqueeze(1), cell->conv_bias, 1,
                                         at::IntArrayRef{0}, 1, /*groups=*/20);
  const Tensor u = torch::silu(convolved.permute({2, 0, 1}));
  const auto rbc = cell->x_proj(u).split_with_sizes({2, 5, 5}, 2);
  const Tensor dt = torch::softplus(cell->dt_proj(rbc[0]));
  // What step s wrote has decayed by step t to exp(elapsed[t] - elapsed[s]).
  const Tensor elapsed = dt.cumsum(0).unsqueeze(3) * -cell->a_log.exp();
  const Tensor h = elapsed.exp() *
                   ((-elapsed).exp() * torch::einsum("tbd,tbn->tbdn", {dt * u, rbc[1]})).cumsum(0);
  const Tensor y = torch::einsum("tbdn,tbn->tbd", {h, rbc[2]}) + cell->d * u;
  EXPECT_TRUE(is_close(std::get<0>(rnn(x)), cell->out_proj(y * torch::silu(vz[1]))));
  EXPECT_EQ(std::dynamic_pointer_cast<Cell>(cell->clone())->state_shapes(), cell->state_shapes());
}

TEST(ReadyMadeEquations, MlstmEqualsItsUnstabilisedParallelFormAndSurvivesLargeGates) {
  cells::MLSTM cell(3, 8, /*heads=*/2);
  const Tensor x = 3 * torch::randn({7, 5, 3}, torch::kDouble);
  Recurrent rnn = scheduled(cell.ptr(), Schedule::kAuto, x);
  // Each [batch, heads, steps, ...].
  const auto qkvo = cell->ih(x).view({7, 5, 4, 2, 4}).permute({2, 1, 3, 0, 4}).unbind();
  const auto g = cell->gates(x).view({7, 5, 2, 2, 1}).permute({2, 1, 3, 0, 4}).unbind();
  const Tensor forgotten = g[1].sigmoid().log().cumsum(2);
  const Tensor scores =
      (qkvo[0].matmul(qkvo[1].mT()) / 2 * (forgotten - forgotten.mT() + g[0].mT()).exp()).tril();
  const Tensor h =
      qkvo[3].sigmoid() * scores.matmul(qkvo[2]) / scores.sum(3, true).abs().clamp_min(1);
  EXPECT_TRUE(is_close(std::get<0>(rnn(x)), h.permute({2, 0, 1, 3}).flatten(2)));
  EXPECT_EQ(std::dynamic_pointer_cast<Cell>(cell->clone())->state_shapes(), cell->state_shapes());

  const Tensor y = std::get<0>(rnn(x * 1000));
  y.sum().backward();
  EXPECT_TRUE(y.isfinite().all().item<bool>());
  EXPECT_TRUE(cell->gates->weight.grad().isfinite().all().item<bool>());
  EXPECT_THAT([] { cells::MLSTM(3, 8, 3); }, fails_with("heads that divides", "8", "got 3"));
}

TEST(ReadyMadeEquations, LifFiresResetsAndHasTheSurrogateSlope) {
  cells::LIF cell(1, 1, /*beta=*/0.5, /*threshold=*/2);
  torch::nn::init::ones_(cell->ih->weight);
  torch::nn::init::zeros_(cell->ih->bias);
  Recurrent rnn(cells::LIF(std::dynamic_pointer_cast<cells::LIFImpl>(cell->clone())),
                {.fusion = Fusion::kRequired});
  const Tensor x = torch::tensor({1.5, 1.5, 1.5, 1.0}).view({4, 1, 1}).requires_grad_();
  const auto [spikes, last] = rnn(x);  // u is 1.5, 2.25, 1.5 and 1.75.
  EXPECT_TRUE(spikes.flatten().equal(torch::tensor({0.0, 1.0, 0.0, 0.0})));
  EXPECT_EQ(last[0].item<double>(), 1.75);
  spikes[1].sum().backward();
  const double slope = 1 / (3.5 * 3.5);
  const double through_the_reset = 1 - (1.5 / (6 * 6));
  EXPECT_TRUE(is_close(x.grad().flatten(),
                       torch::tensor({0.5 * through_the_reset * slope, slope, 0.0, 0.0})));
}

}  // namespace
}  // namespace tenter::testing
