// A compiled body never runs once the model is something else.
#include <tenter/checkpoint.h>
#include <tenter/graph_cache.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;
using torch::Tensor;

struct MixedImpl : Module<Tensor(const Tensor&)> {
  MixedImpl() { more.emplace_back(register_module("more", nn::Linear(2, 2))); }
  Tensor compute(const Tensor& x) override { return more[0](own(stock(leaky(fc(x))))) * scale; }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<MixedImpl>(); }

  nn::Linear fc = register_module("fc", nn::Linear(2, 2));
  nn::Softshrink leaky = register_module("leaky", nn::Softshrink(0.01));
  torch::nn::Linear stock = register_module("stock", torch::nn::Linear(2, 2));
  Scaler own = register_module("own", Scaler());
  std::vector<nn::Linear> more;
  double scale = 1;
};

class Stale : public ::testing::Test {
 protected:
  // Like a compiler, it copies the weights and the structure.
  Substitution compile(SubstituteOptions options = {.inference_only = true}) {
    return net->substitute(
        [this, copy = clone_of(*net)](const Tensor& input) {
          ++compiled_runs;
          return copy->forward(input);
        },
        options);
  }
  // Whether a call was compiled. Its result must be the original's either way.
  bool runs_compiled() {
    const torch::NoGradGuard no_grad;
    const int before = compiled_runs;
    EXPECT_TRUE(net->forward(x).equal(net->compute(x)));
    return compiled_runs != before;
  }
  void train_once() {
    torch::optim::SGD sgd(net->parameters(), 0.1);
    net->forward(x).sum().backward();
    sgd.step();
    sgd.zero_grad();
  }

  std::shared_ptr<MixedImpl> net = std::make_shared<MixedImpl>();
  Tensor x = torch::randn({8, 2});
  int compiled_runs = 0;
};

const std::map<std::string, std::function<void(MixedImpl&)>>& edits() {
  static const std::map<std::string, std::function<void(MixedImpl&)>> all{
      {"tenter's holder", [](MixedImpl& net) { net.fc = nn::Linear(2, 2); }},
      {"holder in a vector", [](MixedImpl& net) { net.more[0] = nn::Linear(2, 2); }},
      {"swap", [](MixedImpl& net) { std::swap(net.fc, net.more[0]); }},
      {"stock holder", [](MixedImpl& net) { net.stock = torch::nn::Linear(2, 2); }},
      {"TORCH_MODULE", [](MixedImpl& net) { net.own = Scaler(); }},
      {"option", [](MixedImpl& net) { net.leaky->options.lambda(0.3); }},
      {"member", [](MixedImpl& net) { net.scale = 2; }},
      {"weight", [](MixedImpl& net) { net.fc->weight = torch::ones({2, 2}); }},
      {"stock to()",
       [](MixedImpl& net) { net.stock->to(torch::kHalf), net.stock->to(torch::kFloat); }},
      {"stock load", [](MixedImpl& net) { load_state_dict(*net.stock, state_dict(*net.fc)); }},
      {"inner load",
       [](MixedImpl& net) { load_state_dict(net.fc->layer(), state_dict(*net.stock)); }}};
  return all;
}

TEST_F(Stale, NoEditLeavesASubstituteOrAGuardStanding) {
  for (const auto& [name, edit] : edits()) {
    SCOPED_TRACE(name);
    net = std::make_shared<MixedImpl>();
    const StateDict memory = state_dict(*net);  // Or new tensors might get the same addresses.
    const Substitution installed = compile({.inference_only = true, .reads_live_weights = true});
    Guard guard(*net);
    EXPECT_TRUE(runs_compiled());
    edit(*net);
    EXPECT_FALSE(runs_compiled());
    EXPECT_NE(installed.reason(), "");
    EXPECT_FALSE(guard.verify());
  }
}

TEST_F(Stale, NoEditLeavesAGraphStanding) {
  const torch::NoGradGuard no_grad;
  for (const auto& [name, edit] : edits()) {
    net = std::make_shared<MixedImpl>();
    const StateDict memory = state_dict(*net);
    const auto record = [](const TensorFunction& function, at::TensorList inputs) {
      return RecordedGraph{function(inputs), [] {}};
    };
    GraphCache graphs(
        *net, [&](at::TensorList in) { return std::vector{net->forward(in[0])}; }, record);
    for (int i = 0; i < 3; ++i) graphs({x});
    ASSERT_EQ(graphs.size(), 1);
    edit(*net);
    EXPECT_TRUE(graphs({x})[0].equal(net->compute(x))) << name;
    EXPECT_EQ(graphs.size(), 0) << name;
  }
}

TEST_F(Stale, AHookOnASwappedMemberRunsEveryTimeAndValidHearsOfIt) {
  Log log;
  nn::Linear hooked(2, 2);
  hooked->register_forward_hook(log.hook("hook"));
  const Substitution installed = compile();
  const Guard guard(*net);
  runs_compiled();
  EXPECT_TRUE(runs_compiled());
  std::swap(net->fc, hooked);
  EXPECT_THAT(guard.reason(), HasSubstr("a holder of \"fc\""));
  const torch::NoGradGuard no_grad;
  for (int i = 0; i < 5; ++i) net->forward(x);
  EXPECT_EQ(log.take(), "hook hook hook hook hook");
}

TEST_F(Stale, ACopyOfAHolderMayChangeAndAnOptionMayComeBack) {
  const Substitution installed = compile();
  const Guard guard(*net);
  nn::Linear copy = net->fc;
  copy = net->more[0];
  const nn::Linear moved = std::move(copy);
  EXPECT_TRUE(guard.valid());
  net->leaky->options.lambda(0.3);
  EXPECT_FALSE(runs_compiled());
  net->leaky->options.lambda(0.01);
  EXPECT_TRUE(runs_compiled());
}

TEST_F(Stale, ASealCoversWhatCameBeforeItAndEndsCleanly) {
  const Substitution installed = compile();
  EXPECT_TRUE(runs_compiled());
  net->scale = 2;
  {
    const Seal sealed = seal(*net);
    EXPECT_FALSE(runs_compiled());
    net->scale = 1;
    EXPECT_TRUE(runs_compiled());
  }
  net->scale = 2;
  EXPECT_FALSE(runs_compiled());
  net->scale = 1;
  const Seal sealed = seal(*net);
  EXPECT_TRUE(runs_compiled());
  train_once();
  EXPECT_FALSE(runs_compiled());
}

TEST_F(Stale, AModuleOfUnknownSizeRunsItsOriginal) {
  struct OnTheStack : PairImpl {};
  const Warnings expected;
  OnTheStack model;
  const Substitution installed = model.substitute([](const Tensor& input) { return input * 4; });
  Log log;
  Scaler other;
  other->register_forward_hook(log.hook("other"));
  const torch::NoGradGuard no_grad;
  model.forward(x);
  model.first = other;
  model.forward(x);
  EXPECT_EQ(log.take(), "other");
  EXPECT_THAT(installed.reason(), HasSubstr("shared_ptr"));
}

TEST_F(Stale, AWriteToAWeightRetiresABodyThatMayHaveACopy) {
  const std::vector<std::function<void()>> writes{
      [&] { train_once(); }, [&] { net->stock->bias.detach().add_(1); },
      [&] { torch::optim::SGD(net->parameters(), 0.1).step(); },  // With the gradient from before.
      [&] { torch::optim::Adam(net->fc->parameters(), 0.1).step(); }};
  for (const auto& write : writes) {
    net->forward(x).sum().backward();
    const Substitution installed = compile();
    Guard guard(*net);
    net->forward(x).sum().backward();
    EXPECT_TRUE(runs_compiled());
    write();
    EXPECT_FALSE(runs_compiled());
    EXPECT_THAT(installed.reason(), HasSubstr("reads_live_weights"));
    EXPECT_TRUE(guard.verify());
  }
}

TEST_F(Stale, ABodyThatReadsTheLiveWeightsStaysThroughTraining) {
  weight_norm(*net->fc);
  weight_norm(*net, "more.weight");
  for (const bool declared : {false, true}) {
    const Substitution installed =
        net->substitute([&](const Tensor& input) { return ++compiled_runs, net->compute(input); },
                        {.inference_only = declared, .reads_live_weights = declared});
    train_once();
    EXPECT_TRUE(runs_compiled()) << installed.reason();
  }
}

TEST_F(Stale, ABodyWithoutABackwardPassFreezesNothing) {
  const Tensor input = x.clone().requires_grad_();
  std::vector<Tensor> targets = net->parameters();
  targets.push_back(input);
  const auto expected = torch::autograd::grad({net->forward(input).sum()}, targets);
  const std::vector<std::function<Tensor(const Tensor&)>> bodies{
      [&](const Tensor& given) { return net->compute(given).detach(); },
      [&](const Tensor& given) { return net->compute(given.detach()); },
      [copy = clone_of(*net)](const Tensor& given) { return copy->forward(given); }};
  for (const auto& body : bodies) {
    const Substitution installed = net->substitute(body);
    for (int i = 0; i < 2; ++i) {
      const auto actual = torch::autograd::grad({net->forward(input).sum()}, targets);
      EXPECT_TRUE(std::ranges::equal(actual, expected, &Tensor::equal));
    }
    EXPECT_THAT(installed.reason(), HasSubstr("gradients"));
  }
}

TEST_F(Stale, AModelFromInferenceModeIsWatchedToo) {
  const c10::InferenceMode inference;
  net = std::make_shared<MixedImpl>();
  const Substitution installed = compile();
  EXPECT_TRUE(runs_compiled());
  load_state_dict(*net->stock, state_dict(*net->fc));
  EXPECT_FALSE(runs_compiled());
}

TEST_F(Stale, AWriteToATensorFromInferenceModeRetiresABodyToo) {
  const c10::InferenceMode inference;
  for (const bool through_an_alias : {false, true}) {
    net = std::make_shared<MixedImpl>();
    const Tensor target = through_an_alias ? net->stock->weight[0] : net->stock->weight;
    const Substitution installed = compile();
    EXPECT_TRUE(runs_compiled());
    target.add_(1);
    EXPECT_FALSE(runs_compiled());
    EXPECT_THAT(installed.reason(), HasSubstr("was written to"));
  }
}

TEST_F(Stale, ABodyThatTrainsSomeWeightsMayHaveACopyOfTheFrozenOnes) {
  net->stock->weight.requires_grad_(false);
  const Substitution installed =
      net->substitute([&, frozen = net->stock->weight.clone()](const Tensor& input) {
        ++compiled_runs;
        return net->more[0](
            net->own(torch::linear(net->leaky(net->fc(input)), frozen, net->stock->bias)));
      });
  train_once();
  EXPECT_TRUE(runs_compiled());
  net->stock->weight.add_(1);
  EXPECT_FALSE(runs_compiled());
}

TEST_F(Stale, ABodyThatKeepsRunningStatisticsStaysThroughTraining) {
  nn::BatchNorm1d norm(2);
  const Substitution installed = norm->substitute(
      [&](const Tensor& input) { return ++compiled_runs, norm->layer().forward(input); });
  for (int i = 0; i < 3; ++i) norm(x).sum().backward();
  EXPECT_EQ(compiled_runs, 3);
}

TEST_F(Stale, AParameterThatNeitherBodyUsesIsNoObstacle) {
  net->register_parameter("unused", torch::ones(1));
  const Substitution installed =
      net->substitute([&](const Tensor& input) { return ++compiled_runs, net->compute(input); });
  for (int i = 0; i < 3; ++i) train_once();
  EXPECT_EQ(compiled_runs, 3);
}

TEST(StaleInAVector, AHookedModuleThatIsAssignedThereIsNotSkipped) {
  struct Listed : Module<Tensor(const Tensor&)> {
    std::vector<Scaler> layers{register_module("layer", Scaler())};
    Tensor compute(const Tensor& x) override { return layers[0](x); }
  };
  const auto net = std::make_shared<Listed>();
  Scaler hooked;
  int calls = 0;
  const HookHandle handle = hooked->register_forward_hook([&](Call&) { ++calls; });
  const Substitution compiled =
      net->substitute([](const Tensor& x) { return x * 2; }, {.inference_only = true});
  const torch::NoGradGuard no_grad;
  for (int i = 0; i < 3; ++i) net->forward(torch::ones({1}));
  net->layers[0] = hooked;
  for (int i = 0; i < 5; ++i) net->forward(torch::ones({1}));
  EXPECT_EQ(calls, 5);
  handle.remove();
}

}  // namespace
}  // namespace tenter::testing
