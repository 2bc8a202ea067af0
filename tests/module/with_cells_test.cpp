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

}  // namespace
}  // namespace tenter::testing
