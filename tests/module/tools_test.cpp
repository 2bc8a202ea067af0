// Capture, observers and parametrizations.
#include <tenter/capture.h>
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <tenter/observe.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include <thread>

#include "tests/module/python_files.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::ElementsAre;
using torch::Tensor;

TEST(Capture, KeepsActivationsAndGradientsFromBeforeAnInPlaceLayer) {
  nn::Sequential model({{"pair", ScalerPair()}, {"relu", nn::ReLU(torch::nn::ReLUOptions(true))}});
  {
    const Capture capture(*model, {"pair.*", "relu"}, {.inputs = true, .gradients = true});
    EXPECT_THAT(capture.paths(), ElementsAre("pair.first", "pair.second", "relu"));
    model(torch::tensor({-1.0, 3.0})).sum().backward();
    EXPECT_TRUE(capture.output("pair.second").equal(torch::tensor({-4.0, 12.0})));
    EXPECT_TRUE(capture.calls("relu")[0].inputs[0].equal(torch::tensor({-4.0, 12.0})));
    EXPECT_TRUE(capture.gradient("pair.first").equal(torch::tensor({0.0, 2.0})));
  }
  EXPECT_FALSE(find(*model, "relu").has_hooks());
}

TEST(Capture, HooksASharedModuleOnceAndKeepsBothOfItsCalls) {
  Scaler shared;
  nn::Sequential model(shared, shared);
  Capture capture(*model, {"?"}, {.gradients = true});
  model(leaf(3)).backward();
  std::vector<double> seen;
  for (const CapturedCall& call : capture.calls("1")) {
    seen.insert(seen.end(), {number(call.outputs[0]), number(call.grad_outputs[0])});
  }
  EXPECT_THAT(seen, ElementsAre(6, 2, 12, 1));
  EXPECT_THAT([&] { capture.output("0"); }, fails_with("there were 2", "calls()"));
  capture.clear();
  EXPECT_TRUE(capture.calls("0").empty());
}

TEST(Capture, EachThreadSeesOnlyItsOwnCalls) {
  Scaler module;
  const Capture here(*module, {""});
  const Capture everywhere(*module, {""}, {.all_threads = true});
  module(leaf(1));
  std::jthread([&] {
    module(leaf(5));
    EXPECT_EQ(number(everywhere.output("")), 10);
    EXPECT_THAT([&] { here.output(""); }, fails_with("another thread"));
  }).join();
  EXPECT_EQ(number(here.output("")), 2);
  EXPECT_EQ(number(everywhere.output("")), 2);
}

TEST(Capture, RefusesWhatMatchesNothingAndLeavesNoHook) {
  nn::Sequential model({{"head", Scaler()}, {"stock", torch::nn::ReLU()}});
  EXPECT_THAT([&] { Capture(*model, {"head", "haed"}); }, fails_with("{head, stock}"));
  EXPECT_THAT([&] { Capture(*model, {"stock"}); }, fails_with("tenter::nn name"));
  EXPECT_THAT([&] { Capture(*model, {"body.*"}); }, fails_with("matches no tenter module"));
  EXPECT_FALSE(find(*model, "head").has_hooks());
}

TEST(Observe, PairsItsCallbacksAroundHooksAlsoWhenACallThrows) {
  ScalerPair pair;
  Log log;
  const Observation observation = observe(
      *pair, {.before = [&](const std::string& path, const Call&) { log.add("<" + path); },
              .after = [&](const std::string& path,
                           const Call& call) { log.add(path + (call.failed() ? "!" : ">")); }});
  EXPECT_FALSE(pair->has_hooks());
  pair->first->register_forward_hook(log.hook("hook"));
  pair(leaf(1));
  EXPECT_EQ(log.take(), "< <first hook first> <second second> >");
  pair->first->register_forward_hook([](Call&) { throw std::range_error("hook"); });
  EXPECT_THROW(pair(leaf(1)), std::range_error);
  EXPECT_EQ(log.take(), "< <first hook first! !");
}

TEST(Observe, ACompiledBodyStaysCompiled) {
  ScalerPair pair;
  const Substitution installed = pair->substitute([](const Tensor& x) { return x * 4; });
  const torch::NoGradGuard no_grad;
  EXPECT_EQ(summarize(*pair, [&] { pair(leaf(1)); }).rows.size(), 1);
}

TEST(Observe, TheSummaryHasShapesParametersAndTimes) {
  nn::Linear shared(4, 4);
  nn::Sequential model(nn::Linear(2, 4), shared, shared);
  const Summary summary = summarize(*model, [&] { model(torch::ones({5, 2})); });
  ASSERT_EQ(summary.rows.size(), 3);
  EXPECT_EQ(summary.parameters, 12 + 20);
  EXPECT_EQ(summary.rows[2].calls, 2);
  EXPECT_GT(summary.rows[1].time.count(), 0);
  EXPECT_EQ(summary.rows[0].time,
            summary.rows[0].own_time + summary.rows[1].time + summary.rows[2].time);
  EXPECT_THAT(c10::str(summary), ContainsRegex("0 +Linear +\\[5, 2\\] +\\[5, 4\\] +12 +1 "));
}

TEST(Observe, FindsTheFirstModuleThatProducesNan) {
  nn::Sequential model(Scaler{}, nn::Sequential(nn::Functional(torch::sqrt)), Scaler());
  const auto on = [&](double x) {
    return find_nan(*model, [&] { model(leaf(1)), model(leaf(x)); });
  };
  EXPECT_FALSE(on(1));
  EXPECT_EQ(c10::str(*on(-1)), "\"1.0\" (torch::nn::FunctionalImpl) produced NaN in call 1");
  EXPECT_TRUE(on(NAN)->in_input);
}

// As in write_checkpoints.py.
nn::Sequential normed_model() {
  nn::Sequential model(nn::Conv1d(2, 3, 2), nn::ConvTranspose1d(3, 2, 2), nn::Linear(5, 4),
                       nn::Linear(4, 2));
  weight_norm(*model, "0.weight");
  spectral_norm(*model, "1.weight");
  spectral_norm(*model, "2.weight", {.n_power_iterations = 2});
  weight_norm(*model, "3.weight", -1);
  return model;
}

TEST(Parametrize, NormsHavePythonsKeysValuesGradientsAndUpdates) {
  const Checkpoint python = read_checkpoint(python_file("norms.pt"));
  nn::Sequential model = normed_model();
  load_state_dict(*model, python.tensors("before"));
  const StateDict run = python.tensors("run");
  const Tensor y = model(run.at("x"));
  y.square().sum().backward();
  EXPECT_TRUE(y.allclose(run.at("y"), 1e-5, 1e-6));
  for (const auto& [key, gradient] : python.tensors("gradients")) {
    EXPECT_TRUE(model->named_parameters()[key].grad().allclose(gradient, 1e-4, 1e-6)) << key;
  }
  for (const auto& [key, value] : python.tensors("after")) {
    EXPECT_TRUE(state_dict(*model).at(key).allclose(value, 1e-5, 1e-6)) << key;
  }
  model->eval();
  EXPECT_TRUE(model(run.at("x")).allclose(run.at("y_eval"), 1e-5, 1e-6));
}

TEST(Parametrize, WeightNormKeepsTheValueAndRemovingItKeepsTheParameter) {
  nn::Linear fc(3, 2);
  const Tensor weight = fc->weight;
  const Tensor x = torch::randn({1, 3});
  const Tensor before = fc(x);
  weight_norm(*fc);
  EXPECT_TRUE(fc(x).allclose(before, 1e-5, 1e-6));
  EXPECT_FALSE(fc->weight.defined());
  state_dict(*fc).at("parametrizations.weight.original0").mul_(2);
  const Tensor doubled = parametrized_value(*fc, "weight");
  remove_parametrizations(*fc);
  EXPECT_TRUE(fc->weight.is_same(weight));
  EXPECT_TRUE(weight.equal(doubled));
  EXPECT_TRUE(fc->call_is_plain());
}

TEST(Parametrize, DropConnectDrawsOneMaskForEachOuterCallAndNoneInEvalMode) {
  torch::manual_seed(0);
  nn::Linear fc(torch::nn::LinearOptions(40, 40).bias(false));
  torch::nn::init::ones_(fc->weight);
  Lambda<Tensor(const Tensor&)> twice(
      [&](const Tensor& x) { return torch::stack({fc(x), fc(x)}); });
  twice.register_module("fc", fc);
  drop_connect(twice, "fc.weight", 0.75);
  const Tensor masks = twice.forward(torch::eye(40));
  EXPECT_TRUE(masks[0].equal(masks[1]));
  EXPECT_TRUE(((masks == 0) | (masks == 4)).all().item<bool>());
  EXPECT_NEAR(number(masks.mean()), 1, 0.2);
  EXPECT_FALSE(twice.forward(torch::eye(40)).equal(masks));
  twice.eval();
  EXPECT_EQ(number(twice.forward(torch::eye(40)).min()), 1);
}

TEST(Parametrize, SurvivesCloneAndTo) {
  nn::Sequential model = normed_model();
  model->eval();
  const Tensor x = torch::randn({1, 2, 5});
  const Tensor expected = model(x);
  const auto copy = clone_of(*model);
  for (const Tensor& parameter : model->parameters()) parameter.detach().fill_(1);
  EXPECT_TRUE(copy->forward(x).equal(expected));
  copy->to(torch::kDouble);
  copy->train();
  copy->forward(x.to(torch::kDouble)).sum().backward();
  for (const Tensor& parameter : copy->parameters()) {
    EXPECT_EQ(parameter.grad().scalar_type(), torch::kDouble);
  }
}

// Stores one row for all.
struct SharedRow : Parametrization {
  Tensor forward(at::TensorList originals) override { return originals[0].expand({2, -1}); }
  std::vector<Tensor> right_inverse(const Tensor& value) override { return {value.mean(0)}; }
  std::shared_ptr<Parametrization> rebuild() const override {
    return std::make_shared<SharedRow>();
  }
};

TEST(Parametrize, AUsersOwnMayStoreAnotherShape) {
  nn::Linear fc(3, 2);
  parametrize(*fc, "weight", std::make_shared<SharedRow>());
  EXPECT_EQ(state_dict(*fc).at("parametrizations.weight.original").dim(), 1);
  const Tensor x = torch::randn({1, 3});
  EXPECT_TRUE(clone_of(*fc)->forward(x).equal(fc(x)));
  EXPECT_THAT([&] { save(*fc, ""); }, fails_with("SharedRow", "TENTER_REGISTER_PARAMETRIZATION"));
}

TEST(Parametrize, ReachesTheWeightsOfAStockRecurrentLayer) {
  Hooked<torch::nn::GRU> gru(2, 3);
  const Tensor x = torch::randn({4, 1, 2});
  const Tensor before = std::get<0>(gru(x));
  weight_norm(*gru, "weight_hh_l0");
  EXPECT_TRUE(std::get<0>(gru(x)).allclose(before, 1e-5, 1e-6));
  std::get<0>(gru(x)).sum().backward();
  EXPECT_TRUE(gru->named_parameters()["parametrizations.weight_hh_l0.original0"].grad().defined());
}

TEST(Parametrize, ARefusalChangesNothing) {
  nn::Linear fc(3, 4);
  EXPECT_THAT([&] { weight_norm(*fc, "wieght"); }, fails_with("{weight, bias}"));
  EXPECT_THAT([&] { weight_norm(*fc, "weight", 2); }, fails_with("[4, 3]", "got 2"));
  EXPECT_THAT([&] { drop_connect(*fc, "weight", 1.5); }, fails_with("from 0 to 1"));
  EXPECT_THAT([&] { parametrize(*fc, "weight", std::make_shared<SharedRow>()); },
              fails_with("[4, 3]", "[2, 3]"));
  EXPECT_THAT([] { weight_norm(*Scaler()); }, fails_with("parameter_member"));
  EXPECT_THAT(fc->named_parameters().keys(), ElementsAre("weight", "bias"));
}

}  // namespace
}  // namespace tenter::testing
