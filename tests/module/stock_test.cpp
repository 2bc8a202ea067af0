// tenter's modules among LibTorch's holders, containers, optimizers and archives.
#include <tenter/nn.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

TEST(Stock, EveryWayOfCallingRunsTheHook) {
  Doubler module;
  Log log;
  module->register_forward_hook(log.hook("x"));
  const Tensor x = torch::ones(1);
  module(x);
  module->forward(x);
  torch::nn::AnyModule(module).forward(x);
  torch::nn::Sequential(module, torch::nn::ReLU())->forward(x);
  torch::nn::ModuleList(module)->at<DoublerImpl>(0).forward(x);
  EXPECT_EQ(log.take(), "x x x x x");
}

TEST(Stock, HookedHasTheLayersNamesNumbersAndPrintedForm) {
  torch::manual_seed(0);
  torch::nn::Linear stock(3, 4);
  torch::manual_seed(0);
  nn::Linear hooked(3, 4);
  EXPECT_EQ(hooked->named_parameters().keys(), stock->named_parameters().keys());
  EXPECT_EQ(c10::str(hooked), c10::str(stock));
  EXPECT_EQ(hooked->options.in_features(), 3);
  EXPECT_TRUE(hooked->weight.is_same(hooked->parameters()[0]));
  const Tensor x = torch::randn({2, 3});
  EXPECT_TRUE(hooked(x).equal(stock(x)));
  EXPECT_EQ(hooked->as<torch::nn::Linear>(), nullptr);
  EXPECT_EQ(nn::Linear(torch::nn::LinearOptions(3, 4).bias(false))->parameters().size(), 1);
}

TEST(Stock, ModeDtypeAndBuffersReachTheLayer) {
  Hooked<torch::nn::BatchNorm1d> norm(2);
  torch::nn::Sequential model(norm);
  model->to(torch::kDouble);
  const Tensor x = torch::randn({5, 2}, torch::kDouble) + 3;
  model->forward(x);
  const Tensor mean = model->named_buffers()["0.running_mean"].clone();
  EXPECT_TRUE(mean.allclose(x.mean(0) * 0.1));
  model->eval();
  model->forward(x);
  EXPECT_TRUE(norm->layer().running_mean.equal(mean));
}

TEST(Stock, HookedKeepsDefaultArguments) {
  Hooked<torch::nn::GRUCell> cell(2, 3);
  Log log;
  cell->register_forward_hook(log.hook("x"));
  const Tensor x = torch::randn({1, 2});
  EXPECT_TRUE(cell(x).equal(cell(x, torch::zeros({1, 3}))));
  EXPECT_EQ(log.take(), "x x");
}

TEST(Stock, ArchivesLoadBothWays) {
  torch::nn::Sequential stock(torch::nn::Linear(2, 3));
  torch::nn::Sequential hooked(nn::Linear(2, 3));
  const Tensor x = torch::randn({1, 2});
  for (auto [from, to] : {std::pair(stock, hooked), std::pair(hooked, stock)}) {
    torch::nn::init::normal_(from->parameters()[0]);
    std::stringstream archive;
    torch::save(from, archive);
    torch::load(to, archive);
    EXPECT_TRUE(to->forward(x).equal(from->forward(x)));
    EXPECT_TRUE(to->parameters()[0].equal(from->parameters()[0]));
  }
}

TEST(Stock, SequentialClonesHookedLayers) {
  nn::Linear fc(2, 2);
  fc->register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] + 1; });
  torch::nn::Sequential model(fc);
  const auto copy = std::dynamic_pointer_cast<torch::nn::SequentialImpl>(model->clone());
  const Tensor x = torch::randn({1, 2});
  const Tensor expected = model->forward(x);
  fc->weight.detach().zero_();
  EXPECT_TRUE(copy->forward(x).equal(expected));
}

}  // namespace
}  // namespace tenter::testing
