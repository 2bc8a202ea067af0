// Recurrent cells among stock modules, and under the tools.
#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

struct ParentImpl : torch::nn::Cloneable<ParentImpl> {
  ParentImpl() { ParentImpl::reset(); }
  void reset() override {
    rnn = register_module("rnn", Recurrent(std::make_shared<StarCell>(2, 3)));
  }
  Recurrent rnn = nullptr;
};

TEST(Stock, AStockParentsCloneCopiesWeightsAndHooks) {
  ParentImpl parent;
  find(parent, "rnn.cell.h_k").register_forward_hook([](Call& call) { call.outputs[0] *= 3; });
  const auto copy = std::dynamic_pointer_cast<ParentImpl>(parent.clone());
  const Tensor x = torch::randn({3, 1, 2});
  const Tensor expected = std::get<0>(parent.rnn(x));
  for (const Tensor& parameter : parent.parameters()) parameter.detach().zero_();
  EXPECT_TRUE(std::get<0>(copy->rnn(x)).equal(expected));
}

TEST(Stock, AnOptimizerTrainsAFusedCellInsideSequential) {
  torch::manual_seed(0);
  torch::nn::Sequential model(
      nn::Linear(1, 4), Recurrent(std::make_shared<GruCell>(4, 8), {.fusion = Fusion::kRequired}));
  torch::optim::Adam optimizer(model->parameters(), 0.03);
  const Tensor x = torch::randn({10, 16, 1});
  const auto train = [&] {
    optimizer.zero_grad();
    const Tensor y = std::get<0>(model->forward<RecurrentImpl::Result>(x)).sum(2, true);
    const Tensor loss = torch::mse_loss(y.slice(0, 1), x.slice(0, 0, -1));
    loss.backward();
    optimizer.step();
    return loss.item<double>();
  };
  const double first = train();
  for (int i = 0; i < 100; ++i) train();
  EXPECT_LT(train(), first / 20);
}

struct NamedGateCell : Cell {
  NamedGateCell() : Cell({3}) {}
  nn::Linear fc = register_module("fc", nn::Linear(5, 3));
  nn::HookPoint gate = register_module("gate", nn::HookPoint());

  Step step(const Tensor& x, const State& state) override {
    const Tensor h = gate(torch::sigmoid(fc(torch::cat({x, state[0]}, 1)))) * 2;
    return {h, {h}};
  }
};

TEST(ToolsOnCells, AHookPointStaysFusedUntilItIsCapturedAtEveryStep) {
  Recurrent rnn(std::make_shared<NamedGateCell>());
  const Tensor x = torch::randn({4, 2, 2});
  EXPECT_TRUE(rnn->explain(x).fused);
  {
    const Capture capture(*rnn, {"cell.gate"});
    const Tensor y = std::get<0>(rnn(x));
    const auto calls = capture.calls("cell.gate");
    ASSERT_EQ(calls.size(), 4);
    EXPECT_TRUE((2 * calls[2].outputs[0]).equal(y[2]));
  }
  EXPECT_TRUE(rnn->explain(x).fused);
}

TEST(ToolsOnCells, AGuardAndACloneSeeARecurrentLayersOptions) {
  ParentImpl parent;
  Guard guard(parent);
  parent.rnn(torch::randn({3, 1, 2}));
  EXPECT_TRUE(guard.verify()) << guard.reason();
  parent.rnn->options.reverse = true;
  EXPECT_FALSE(guard.verify());
  EXPECT_TRUE(clone(parent)->rnn->options.reverse);

  const Guard next(parent);
  parent.rnn = Recurrent(std::make_shared<StarCell>(2, 3));
  EXPECT_FALSE(next.valid());
}

TEST(ToolsOnCells, AFusedSequenceIsOneCallToAnObserver) {
  Recurrent rnn(std::make_shared<NamedGateCell>(), {.fusion = Fusion::kRequired});
  const Summary summary = summarize(*rnn, [&] { rnn(torch::randn({4, 2, 2})); });
  ASSERT_EQ(summary.rows.size(), 1);
  EXPECT_EQ(summary.rows[0].calls, 1);
}

TEST(ToolsOnCells, AParametrizedCellStaysFusedWithOneMaskForTheSequence) {
  const Tensor x = torch::randn({6, 2, 2});
  const auto run = [&](Fusion fusion) {
    torch::manual_seed(0);
    Recurrent rnn(std::make_shared<NamedGateCell>(), {.fusion = fusion});
    weight_norm(find(*rnn, "cell.fc"));
    drop_connect(*rnn, "cell.fc.weight", 0.5);
    const Tensor y = std::get<0>(rnn(x));
    y.square().sum().backward();
    std::vector<Tensor> results{y.flatten()};
    for (const Tensor& parameter : rnn->parameters()) results.push_back(parameter.grad().flatten());
    return torch::cat(results);
  };
  EXPECT_TRUE(run(Fusion::kRequired).allclose(run(Fusion::kOff), 1e-4, 1e-5));
}

TEST(ToolsOnCells, TiedRecurrentWeightsStayFusedAndTiedInAClone) {
  nn::GRU gru(3, 3);
  gru->set_fusion(Fusion::kRequired);
  tie_weights(*gru, "weight_hh_l0", "weight_ih_l0");
  torch::nn::GRU stock(3, 3);
  load_state_dict(*stock, state_dict(*gru));
  const Tensor x = torch::randn({5, 2, 3});
  std::get<0>(stock(x)).square().sum().backward();
  const Tensor both = stock->parameters()[0].grad() + stock->parameters()[1].grad();
  for (const auto& each : {clone(*gru), gru.ptr()}) {
    ASSERT_EQ(each->parameters().size(), 3);
    std::get<0>(each->forward(x)).square().sum().backward();
    EXPECT_TRUE(each->parameters()[0].grad().allclose(both, 1e-4, 1e-5));
  }
}

}  // namespace
}  // namespace tenter::testing
