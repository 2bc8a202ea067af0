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
                                        cells::IndRNN, cells::LiGRU, cells::SLSTM, cells::MinGRU>;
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

}  // namespace
}  // namespace tenter::testing
