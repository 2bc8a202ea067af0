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
  Lists() {
    for (int i = 0; i < 70; ++i) holders.emplace_back(add());
    holders.emplace_back(nullptr);
    nested = {{}, {add(), add()}};
    named.emplace_back("one", add());
    anys.emplace_back(add());
    any = torch::nn::AnyModule(add());
    sequence = register_module("sequence", torch::nn::Sequential(Factor(1), Factor(1)));
    list = register_module("list", torch::nn::ModuleList(Factor(1)));
  }
  std::shared_ptr<Factor> add() {
    return register_module(std::to_string(children().size()), std::make_shared<Factor>(1));
  }
  Tensor forward(Tensor x) {
    for (size_t i = 0; holders[i]; ++i) x = holders[i](x);
    x = named[0].second(nested[1][1]->forward(nested[1][0]->forward(x) + 1));
    return list[0]->as<Factor>()->forward(sequence->forward(any.forward(anys[0].forward(x))));
  }

  std::vector<FactorHolder> holders;
  std::vector<std::vector<std::shared_ptr<Factor>>> nested;
  std::vector<std::pair<std::string, FactorHolder>> named;
  std::vector<torch::nn::AnyModule> anys;
  torch::nn::AnyModule any;
  torch::nn::Sequential sequence = nullptr;
  torch::nn::ModuleList list = nullptr;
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

TEST(Members, AnAssignmentInsideAVectorOrAnAnyModuleIsFound) {
  const auto three = std::make_shared<Factor>(3);
  using torch::nn::AnyModule;
  const std::vector<std::pair<std::function<void(Lists&)>, double>> assignments{
      {[&](Lists& lists) { lists.holders[0] = three; }, 4},
      {[&](Lists& lists) { lists.holders[69] = three; }, 4},
      {[&](Lists& lists) { lists.holders[5]->by = 3; }, 4},
      {[&](Lists& lists) { std::swap(lists.holders[0], lists.holders[1]); }, 2},
      {[&](Lists& lists) { lists.nested[1][1] = three; }, 6},
      {[&](Lists& lists) { lists.named[0].second = three; }, 6},
      {[&](Lists& lists) { lists.anys[0] = AnyModule(three); }, 6},
      // The second may get the address that the original had.
      {[&](Lists& lists) { lists.any = AnyModule(), lists.any = AnyModule(three); }, 6},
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
