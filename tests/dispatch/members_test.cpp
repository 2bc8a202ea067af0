// What a guard and a substitute see of a module's members, and what they do where they cannot.
#include <tenter/graph_cache.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using torch::Tensor;

struct Factor : torch::nn::Module {
  explicit Factor(double by) : by(by) {}
  Tensor forward(const Tensor& x) { return x * by; }  // NOLINT(*-make-member-function-const)
  double by;
};
using FactorHolder = torch::nn::ModuleHolder<Factor>;

// A stock module under a stock parent, whose type tenter is never told.
struct Lists : torch::nn::Module {
  Tensor forward(const Tensor& x) {
    return dict["a"]->as<Factor>()->forward(
        list[0]->as<Factor>()->forward(sequence->forward(one(x) + 1)));
  }

  FactorHolder one = register_module("one", std::make_shared<Factor>(1));
  torch::nn::Sequential sequence =
      register_module("sequence", torch::nn::Sequential(Factor(1), Factor(1)));
  torch::nn::ModuleList list = register_module("list", torch::nn::ModuleList(Factor(1)));
  torch::nn::ModuleDict dict = register_module(
      "dict",
      torch::nn::ModuleDict(std::vector<std::pair<std::string, std::shared_ptr<torch::nn::Module>>>{
          {"a", std::make_shared<Factor>(1)}}));
};

// The compiled body returns -1, which no original here does.
Substitution mark_compiled(Hookable& module) {
  return module.substitute([](const Tensor& /*x*/) { return torch::tensor(-1.0); },
                           {.inference_only = true});
}

// After the trial call that a hook elsewhere would cause.
double at_one(auto& model) {
  const torch::NoGradGuard no_grad;
  model.forward(torch::tensor(1.0));
  return number(model.forward(torch::tensor(1.0)));
}

TEST(Members, AnAssignmentToAMemberOrInsideAStockContainerIsFound) {
  const auto three = std::make_shared<Factor>(3);
  using torch::nn::AnyModule;
  const std::vector<std::pair<std::function<void(Lists&)>, double>> assignments{
      {[&](Lists& lists) { lists.one = three; }, 4},
      {[&](Lists& lists) { lists.one->by = 3; }, 4},
      {[&](Lists& lists) { lists.dict->begin()->value() = three; }, 6},
      {[&](Lists& lists) { *lists.sequence->begin() = AnyModule(three); }, 6},
      {[&](Lists& lists) { *lists.list->begin() = three; }, 6}};
  for (const auto& [assign, expected] : assignments) {
    const auto lists = std::make_shared<Lists>();
    nn::Sequential model(Hooked<torch::nn::Sequential>{torch::nn::Sequential(lists)});
    const Substitution installed = mark_compiled(*model);
    Guard guard(*model);
    EXPECT_EQ(at_one(*model), -1) << installed.reason();
    EXPECT_TRUE(guard.verify()) << guard.reason();
    assign(*lists);
    EXPECT_EQ(at_one(*model), expected);
    EXPECT_FALSE(guard.verify());
  }
}

TEST(Members, LibTorchsOwnCompositesHideNothing) {
  torch::nn::ModuleDict dict(
      std::vector<std::pair<std::string, std::shared_ptr<torch::nn::Module>>>{
          {"transformer", torch::nn::Transformer(torch::nn::TransformerOptions(4, 2, 1, 1)).ptr()},
          {"converted", nn::TransformerDecoderLayer(4, 2).ptr()},
          {"softmax", torch::nn::AdaptiveLogSoftmaxWithLoss(
                          torch::nn::AdaptiveLogSoftmaxWithLossOptions(16, 8, {2, 4}))
                          .ptr()}});
  Guard guard(*dict);
  EXPECT_TRUE(guard.verify()) << guard.reason();
}

TEST(Members, AnOptionThatIsAVectorIsFoundWhenOverwrittenInPlace) {
  nn::Upsample upsample(torch::nn::UpsampleOptions().scale_factor(std::vector{2.0}));
  Guard guard(*upsample);
  EXPECT_TRUE(guard.verify());
  upsample->options.scale_factor()->front() = 3;
  EXPECT_FALSE(guard.verify());
}

TEST(Members, ThoseOfAParametrizationAreWatched) {
  struct Shift : Parametrization {
    Tensor forward(at::TensorList originals) override { return originals[0] + by; }
    std::shared_ptr<Parametrization> rebuild() const override { return nullptr; }
    double by = 0;
  };
  const auto shift = std::make_shared<Shift>();
  nn::PReLU layer;
  parametrize(*layer, "weight", shift);
  const Substitution installed = mark_compiled(*layer);
  EXPECT_EQ(at_one(*layer), -1) << installed.reason();
  shift->by = 1;
  EXPECT_EQ(at_one(*layer), 1);
}

struct MappedImpl : Module<Tensor(const Tensor&)> {
  Tensor compute(const Tensor& x) override { return heads.at("a")->forward(x); }
  std::map<std::string, std::shared_ptr<Factor>> heads{
      {"a", register_module("a", std::make_shared<Factor>(2))}};
};

TEST(Members, AChildOutOfSightKeepsTheOriginalRunningAndSaysWhy) {
  const auto model = std::make_shared<MappedImpl>();
  const Warnings warnings;
  const Substitution installed = mark_compiled(*model);
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("ModuleDict")));
  Guard guard(*model);
  model->heads["a"] = std::make_shared<Factor>(3);
  const Seal too_late = seal(*model);
  EXPECT_EQ(at_one(*model), 3);
  EXPECT_THAT(installed.reason(), HasSubstr("seal it first"));
  EXPECT_FALSE(guard.verify());
  EXPECT_EQ(guard.reason(), installed.reason());
}

TEST(Members, SoDoesOneInAVector) {
  struct Listed : Module<Tensor(const Tensor&)> {
    Tensor compute(const Tensor& x) override { return layers[0](x); }
    std::vector<FactorHolder> layers{register_module("0", std::make_shared<Factor>(2))};
  };
  const auto model = std::make_shared<Listed>();
  const Warnings warnings;
  const Substitution installed = mark_compiled(*model);
  Guard guard(*model);
  model->layers[0] = std::make_shared<Factor>(3);
  EXPECT_EQ(at_one(*model), 3);
  EXPECT_FALSE(guard.verify());
}

TEST(Members, AGraphCacheRecordsNothingWhileAChildIsOutOfSight) {
  const auto model = std::make_shared<MappedImpl>();
  const Warnings warnings;
  const torch::NoGradGuard no_grad;
  GraphCache graphs(
      *model, [&](at::TensorList in) { return std::vector{model->forward(in[0])}; },
      [](const TensorFunction& function, at::TensorList inputs) {
        return RecordedGraph{function(inputs), [] {}};
      });
  for (int i = 0; i < 3; ++i) graphs({torch::tensor(1.0)});
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("records nothing")));
  model->heads["a"] = std::make_shared<Factor>(3);
  EXPECT_EQ(number(graphs({torch::tensor(1.0)})[0]), 3);
}

TEST(Members, ASealFromBeforeVouchesForWhatIsOutOfSight) {
  const auto model = std::make_shared<MappedImpl>();
  Seal sealed = seal(*model);
  const Substitution installed = mark_compiled(*model);
  Guard guard(*model);
  EXPECT_EQ(at_one(*model), -1);
  EXPECT_TRUE(guard.verify());
  sealed = Seal();
  EXPECT_EQ(at_one(*model), 2);
  EXPECT_FALSE(guard.verify());
}

}  // namespace
}  // namespace tenter::testing
