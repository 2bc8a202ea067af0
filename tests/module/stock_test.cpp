// tenter's modules among LibTorch's holders, containers, optimizers and archives.
#include <tenter/nn.h>
#include <tenter/seal.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/peak_memory.h"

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

TEST(Stock, HookedTakesAnExistingLayerOrAUsersModule) {
  struct ShiftImpl : torch::nn::Module {
    explicit ShiftImpl(double by) : offset(register_parameter("offset", torch::tensor(by))) {}
    Tensor forward(const Tensor& x, int times = 1) const { return x + times * offset; }
    Tensor offset;
  };
  Log log;
  Hooked<ShiftImpl> shift(3.0);
  shift->register_forward_hook(log.hook("shift"));
  EXPECT_EQ(number(shift(torch::ones(1))), 4);
  EXPECT_EQ(number(shift->forward(torch::ones(1), 2)), 7);
  EXPECT_EQ(log.take(), "shift shift");

  const torch::nn::Linear stock(2, 2);
  EXPECT_TRUE(nn::Linear(stock)->weight.is_same(stock->weight));
}

TEST(Stock, DefaultArgumentsAlsoWorkInAStockContainer) {
  Log log;
  nn::MultiheadAttention attention(4, 2);
  nn::ConvTranspose1d up(1, 1, 2);
  attention->register_forward_hook(log.hook("attention"));
  up->register_forward_hook(log.hook("up"));
  const Tensor x = torch::randn({3, 1, 4});
  using Both = std::tuple<Tensor, Tensor>;
  EXPECT_TRUE(std::get<0>(torch::nn::Sequential(attention)->forward<Both>(x, x, x))
                  .equal(std::get<0>(attention(x, x, x))));
  EXPECT_TRUE(torch::nn::Sequential(up)->forward(x).equal(nn::Sequential(up)(x)));
  EXPECT_EQ(log.take(), "attention attention up up");
}

TEST(Stock, AStockParentsCloneHasTheOptionsOfTodayAndEachHookOnce) {
  struct Parent : torch::nn::Cloneable<Parent> {
    Parent() { Parent::reset(); }
    void reset() override { drop = register_module("drop", nn::Dropout(0.5)); }
    nn::Dropout drop = nullptr;
  };
  Parent parent;
  parent.drop->options.p(0.25);
  parent.drop->register_forward_hook([](Call&) {});
  const auto copy = clone_of(parent);
  EXPECT_NE(copy->drop.get(), parent.drop.get());
  EXPECT_EQ(copy->drop->options.p(), 0.25);
  EXPECT_EQ(copy->drop->hooks().size(), 1);
}

TEST(Containers, NestRunHooksAndLookLikeTheStockOnes) {
  torch::manual_seed(0);
  torch::nn::Sequential stock(torch::nn::Linear(2, 3), torch::nn::ReLU());
  torch::manual_seed(0);
  nn::Sequential inner(nn::Linear(2, 3), torch::nn::ReLU());
  EXPECT_EQ(c10::str(inner), c10::str(stock));
  EXPECT_EQ(inner->named_parameters().keys(), stock->named_parameters().keys());

  nn::Sequential outer({{"body", inner}, {"list", nn::ModuleList(Doubler())}});
  Log log;
  for (const char* path : {"", "body", "body.0", "list", "list.0"}) {
    find(*outer, path).register_forward_hook(log.hook(c10::str('/', path)));
  }
  const Tensor x = torch::randn({4, 2});
  EXPECT_TRUE(torch::nn::Sequential(outer)->forward(x).equal(2 * stock->forward(x)));
  EXPECT_EQ(log.take(), "/body.0 /body /list.0 /list /");
}

TEST(Containers, CarryOtherValuesThanOneTensor) {
  using Both = std::tuple<Tensor, Tensor>;
  nn::Sequential model(nn::Bilinear(2, 2, 3), Hooked<torch::nn::LSTMCell>(3, 4));
  model->register_forward_hook([](Call& call) {
    EXPECT_EQ(call.inputs.size(), 2);
    call.outputs[1] = torch::tensor(7);
  });
  const auto [h, c] = model->forward<Both>(torch::ones({1, 2}), torch::ones({1, 2}));
  EXPECT_EQ(h.size(1), 4);
  EXPECT_EQ(number(c), 7);
}

TEST(Containers, EditsChangeWhatIsCalled) {
  Log log;
  nn::ModuleList list(Doubler{}, Doubler{});
  Scaler inserted;
  inserted->register_forward_hook(log.hook("inserted"));
  list->insert(1, inserted);
  EXPECT_EQ(&find(*list, "1"), inserted.get());
  list->replace_module("0", nn::Identity());
  Tensor x = torch::ones(1);
  for (const nn::AnyLayer& layer : *list) x = layer(x);
  EXPECT_EQ(number(x), 4);
  EXPECT_EQ(log.take(), "inserted");
  EXPECT_THAT([&] { list->unregister_module("1"); }, fails_with("would go on calling it"));
  EXPECT_THAT([&] { list[3]; }, fails_with("layer 3", "has 3"));
  EXPECT_THAT([&] { list->at<DoublerImpl>(1); }, fails_with("DoublerImpl", "ScalerImpl"));
}

TEST(Containers, ACloneKeepsHooksModesAndSharing) {
  nn::Linear shared(2, 2);
  nn::Sequential model(shared, nn::Dropout(), shared);
  model[1]->eval();
  Log log;
  model->register_forward_hook(log.hook("model"));
  shared->register_forward_hook(log.hook("shared"));
  const auto copy = clone_of(*model);
  const Tensor x = torch::randn({1, 2});
  const Tensor expected = model(x);
  shared->weight.detach().zero_();
  log.take();
  EXPECT_TRUE(copy->forward(x).equal(expected));
  EXPECT_EQ(log.take(), "shared shared model");
  EXPECT_EQ(copy->ptr(0), copy->ptr(2));
}

TEST(Containers, ASealedOneGivesTheSameWithHalfThePeakMemory) {
  const torch::NoGradGuard no_grad;
  nn::Sequential model(nn::Linear(4, 256), nn::GELU(), torch::nn::LeakyReLU(), nn::Linear(256, 4));
  const Tensor x = torch::randn({1000, 4});
  Tensor open;
  Tensor sealed;
  const size_t open_peak = peak_tensor_bytes([&] { open = model(x); });
  const Seal promise = seal(model);
  const size_t sealed_peak = peak_tensor_bytes([&] { sealed = model(x); });
  EXPECT_TRUE(sealed.equal(open));
  EXPECT_GE(open_peak, 2 * 1000 * 256 * 4);
  EXPECT_LT(sealed_peak, 0.55 * open_peak);
}

TEST(Containers, EveryInPlaceActivationEqualsItsLayer) {
  namespace stock = torch::nn;
  const c10::InferenceMode inference;
  const Tensor x = torch::linspace(-4, 4, 41);
  for (const nn::AnyLayer& activation : std::vector<nn::AnyLayer>{
           stock::ReLU(), stock::ReLU6(), stock::SELU(), stock::SiLU(), stock::Mish(),
           stock::Sigmoid(), stock::Tanh(), stock::ELU(stock::ELUOptions().alpha(2)),
           stock::CELU(stock::CELUOptions().alpha(2)),
           stock::GELU(stock::GELUOptions().approximate("tanh")),
           stock::LeakyReLU(stock::LeakyReLUOptions().negative_slope(0.3)),
           stock::Hardtanh(stock::HardtanhOptions().min_val(-2)), stock::Threshold(1, -5)}) {
    nn::Sequential model(Doubler(), activation);
    const Tensor expected = model(x);
    const Seal promise = seal(model);
    EXPECT_TRUE(model(x).equal(expected)) << activation->name();
  }
}

TEST(Containers, ASealedOneOverwritesNothingThatOthersHold) {
  Tensor kept;
  auto keeper = std::make_shared<Lambda<Tensor(const Tensor&)>>(
      [&](const Tensor& x) { return kept = x * 1; });
  const Tensor x = torch::full({2, 2}, -1.0);
  for (const nn::AnyLayer& first :
       std::vector<nn::AnyLayer>{nn::ReLU(), nn::Identity(),
                                 nn::Flatten(torch::nn::FlattenOptions().start_dim(0)), keeper}) {
    const torch::NoGradGuard no_grad;
    nn::Sequential model(first, nn::ReLU());
    const Seal promise = seal(model);
    EXPECT_EQ(number(model(x).sum()), 0);
    EXPECT_EQ(number(x.sum()), -4) << first->name();
  }
  EXPECT_EQ(number(kept.sum()), -4);

  nn::Sequential trained(nn::Tanh{}, nn::Tanh{});
  const Seal promise = seal(trained);
  const Tensor zero = leaf(0);
  trained(zero).backward();
  EXPECT_EQ(number(zero.grad()), 1);
}

}  // namespace
}  // namespace tenter::testing
