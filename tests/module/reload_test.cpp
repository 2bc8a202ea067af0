// What a load does to the hooks and the structure that a model has, also when it fails.
#include <tenter/tenter.h>
#include <torch/torch.h>

#include <fstream>
#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

// Saves `source` and loads that into `target`: with tenter's functions, or with LibTorch's.
class Reload : public ::testing::TestWithParam<bool> {
 protected:
  void transfer(const auto& source, auto& target) {
    if (GetParam()) {
      save(*source, folder / "model");
      load(*target, folder / "model");
    } else {
      std::stringstream archive;
      torch::save(source, archive);
      torch::load(target, archive);
    }
  }

  ScratchFolder folder;
};
INSTANTIATE_TEST_SUITE_P(BothWays, Reload, ::testing::Bool());

TEST_P(Reload, HandlesAndPlacesPassToTheLoadedHooks) {
  Scaler module;
  module->register_forward_hook([](Call& call) { call.outputs[0] = call.outputs[0] + 1; },
                                {.transient = true});
  const HookHandle three = module->register_forward_hook(Gain{torch::tensor(3.0), 3});
  const HookHandle five = module->register_forward_hook(Gain{torch::tensor(5.0), 5});
  transfer(module, module);
  transfer(module, module);
  EXPECT_EQ(number(module(leaf(1))), 45);

  Scaler other;
  other->register_forward_hook(Gain{torch::tensor(7.0), 5});
  transfer(other, module);
  three.remove();
  EXPECT_EQ(number(module(leaf(1))), 21);
  five.remove_and_wait();
  EXPECT_EQ(number(module(leaf(1))), 3);
}

TEST_P(Reload, ADropInKeepsItsCellsHookAndTheOrderOfItsParameters) {
  nn::GRU gru(2, 3);
  weight_norm(*gru, "weight_ih_l0");
  weight_norm(*gru, "weight_hh_l0");
  find(*gru, "l0.cell").register_forward_hook(Gain{gru->named_parameters()["bias_hh_l0"]});
  nn::GRU loaded(2, 3);
  transfer(gru, loaded);
  EXPECT_EQ(loaded->named_parameters().keys(), gru->named_parameters().keys());
  for (nn::GRU* each : {&gru, &loaded})
    std::get<0>((*each)(torch::ones({4, 1, 2}))).sum().backward();
  EXPECT_TRUE(std::ranges::equal(loaded->parameters(), gru->parameters(), &Tensor::equal,
                                 &Tensor::grad, &Tensor::grad));
}

TEST_P(Reload, AHookHoldsItsSiblingsParameterAndKeepsItsOwnTrainedTensor) {
  ScalerPair saved;
  saved->first->register_forward_hook(Gain{saved->second->weight, 1});
  saved->second->register_forward_hook(Gain{leaf(3), 2});
  ScalerPair pair;
  const Tensor trained = leaf(0);
  pair->second->register_forward_hook(Gain{trained, 2});
  transfer(saved, pair);
  pair(leaf(1)).backward();
  EXPECT_EQ(number(pair->second->weight.grad()), 24);
  EXPECT_EQ(number(trained), 3);
  EXPECT_EQ(number(trained.grad()), 8);
}

TEST_P(Reload, AWrongShapeIsRefusedAndNothingIsLeftOfTheLoad) {
  nn::Sequential saved(nn::Linear(3, 4), torch::nn::Linear(4, 8));
  weight_norm(*saved, "0.weight");
  find(*saved, "0").register_forward_hook(Gain{leaf(3)});
  const Tensor x = torch::randn(3);
  for (const nn::AnyLayer& last :
       std::vector<nn::AnyLayer>{nn::Linear(4, 2), torch::nn::Linear(4, 2)}) {
    nn::Sequential model(nn::Linear(3, 4), last);
    const Tensor before = model(x);
    const auto keys = model->named_parameters().keys();
    EXPECT_THAT([&] { transfer(saved, model); }, fails_with("[8, 4]", "[2, 4]"));
    EXPECT_TRUE(model(x).equal(before));
    EXPECT_EQ(model->named_parameters().keys(), keys);
    EXPECT_TRUE(find(*model, "0").call_is_plain());
  }
}

TEST(Reloads, AStockParentsParameterInAHookIsKeptOrNamed) {
  const auto build = [](bool hooked) {
    Scaler first;
    Scaler second;
    if (hooked) first->register_forward_hook(Gain{second->weight});
    return torch::nn::Sequential(first, second);
  };
  std::stringstream archive;
  torch::save(build(true), archive);
  torch::nn::Sequential model = build(true);
  torch::load(model, archive);
  model->forward(leaf(1)).backward();
  EXPECT_EQ(number(model->parameters()[1].grad()), 8);
  model = build(false);
  EXPECT_THAT([&] { torch::load(model, archive.seekg(0)); },
              fails_with("stock parent", "tenter::save"));
}

TEST(Reloads, ALenientLoadLeavesTheHooksOfWhatTheFileLacks) {
  const ScratchFolder folder;
  nn::Sequential backbone({{"body", Scaler()}, {"gone", nn::ReLU()}});
  find(*backbone, "gone").register_forward_hook(Gain{torch::tensor(0.0)});
  save(*backbone, folder / "backbone");
  nn::Sequential model({{"body", Scaler()}, {"relu", nn::ReLU()}, {"head", nn::Linear(1, 1)}});
  weight_norm(*model, "head.weight");
  for (const char* path : {"", "body", "relu", "head"})
    find(*model, path).register_forward_hook(Gain{torch::tensor(2.0)});
  EXPECT_THAT(load(*model, folder / "backbone", {.strict = false}).unexpected_keys,
              ::testing::ElementsAre("gone"));
  EXPECT_FALSE(find(*model, "body").has_hooks());
  for (const char* path : {"", "relu", "head"}) EXPECT_TRUE(find(*model, path).has_hooks()) << path;
}

TEST(Reloads, APostHookThatThrowsLeavesNothingOfTheLoad) {
  const ScratchFolder folder;
  const auto build = [](double p) {
    nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 2));
    drop_connect(*model, "1.weight", p);
    return model;
  };
  nn::Sequential saved = build(1);
  weight_norm(*saved, "0.weight");
  saved->register_forward_hook(Gain{leaf(7)});
  save(*saved, folder / "model");

  nn::Sequential model = build(0);
  const HookHandle handle = model->register_forward_hook(Gain{leaf(3)});
  model->register_load_state_dict_post_hook([](StateDictCall&) { throw std::range_error("no"); });
  const Tensor x = torch::randn(2);
  const Tensor before = model(x);
  const std::vector<Tensor> parameters = model->parameters();
  EXPECT_THROW(load(*model, folder / "model"), std::range_error);
  EXPECT_THROW(load_state_dict(*model, state_dict(*build(0))), std::range_error);
  EXPECT_TRUE(model(x).equal(before));
  EXPECT_TRUE(std::ranges::equal(model->parameters(), parameters, &Tensor::is_same));
  handle.remove();
  EXPECT_FALSE(model->has_hooks());
}

TEST(Reloads, AnOwnFileLoadsIntoThePartBehindItsPrefixWithItsHooks) {
  const ScratchFolder folder;
  Scaler inner;
  inner->register_forward_hook(Gain{inner->weight});
  save(*nn::Sequential({{"wrapped", inner}}), folder / "model");
  Scaler part;
  load(*part, folder / "model");
  part(leaf(1)).backward();
  EXPECT_EQ(number(part->weight.grad()), 4);

  inner->register_forward_hook(Gain{inner->weight.view({1})});
  EXPECT_THAT([&] { save(*inner, folder / "model"); }, fails_with("a view of \"weight\""));
}

TEST(ReloadedHooks, OneThatSharesMemoryWithTheModelIsRefusedWithOrWithoutAGradient) {
  const ScratchFolder folder;
  const Tensor all = torch::arange(4.0);
  Scaler model;
  const Tensor table = model->register_buffer("table", all.slice(0, 0, 2));
  for (const Tensor& alias : {table[1], model->weight.detach()}) {
    const ScopedHook hook = model->register_forward_hook(Gain{alias});
    EXPECT_THAT([&] { save(*model, folder / "model"); }, fails_with("a view of"));
  }
  model->register_forward_hook(Gain{all[3]});
  save(*model, folder / "model");
  load(*model, folder / "model");
  EXPECT_EQ(number(model(leaf(1))), 6);
}

TEST(ReloadedHooks, EqualViewsStayOneAndOtherOverlapsAreWarnedOf) {
  const ScratchFolder folder;
  const Tensor all = torch::arange(4.0);
  Scaler model;
  for (const int i : {2, 2, 3}) model->register_forward_hook(Gain{all[i]});
  const Warnings warnings;
  save(*model, folder / "model");
  EXPECT_EQ(warnings.messages.size(), 0);
  const std::string bytes = c10::str(std::ifstream(folder / "model").rdbuf());
  EXPECT_THAT(bytes, ::testing::Not(::testing::HasSubstr("_tenter_tensor_2")));
  Scaler loaded;
  load(*loaded, folder / "model");
  EXPECT_EQ(number(loaded(leaf(1))), 24);

  model->register_forward_hook(Gain{all});
  save(*model, folder / "model");
  EXPECT_THAT(warnings.messages, ::testing::ElementsAre(::testing::HasSubstr("overlap")));
}

}  // namespace
}  // namespace tenter::testing
