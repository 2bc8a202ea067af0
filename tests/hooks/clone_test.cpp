// What a clone keeps of a model's structure, and edits of that structure.
#include <tenter/capture.h>
#include <tenter/checkpoint.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <torch/torch.h>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using torch::Tensor;

template <class Linear>
Linear times_two() {
  Linear fc(torch::nn::LinearOptions(1, 1).bias(false));
  torch::nn::init::constant_(fc->weight, 2);
  return fc;
}

// Runs a backward pass at x = 1, and returns the gradient of each of the model's parameters.
std::vector<double> gradients_at_one(auto& model) {
  model.forward(torch::ones(1)).sum().backward();
  std::vector<double> gradients;
  for (const Tensor& parameter : model.parameters()) {
    gradients.push_back(parameter.grad().defined() ? number(parameter.grad()) : 0);
  }
  return gradients;
}

bool has_no_gradient(const torch::nn::Module& model) {
  return std::ranges::none_of(model.parameters(),
                              [](const Tensor& p) { return p.grad().defined(); });
}

TEST(Clone, AHookHoldsTheCopysParameterWhereverThatIsRegistered) {
  ScalerPair pair;
  pair->first->register_forward_hook(Gain{pair->second->weight});
  pair->first->register_forward_hook(Gain{pair->register_parameter("added", torch::tensor(3.0))});
  pair->second->register_forward_hook(Gain{pair->first->weight.view({1})});
  const auto copy = clone_of(*pair);
  // added * first^2 * second^2
  EXPECT_THAT(gradients_at_one(*copy), ElementsAre(16, 48, 48));
  EXPECT_TRUE(has_no_gradient(*pair));
}

TEST(Clone, AHooksOwnTensorIsCopiedOnceForAllThatHoldIt) {
  ScalerPair pair;
  const Tensor own = leaf(3);
  pair->first->register_forward_hook(Gain{own});
  pair->second->register_forward_hook(Gain{own});
  const auto copy = clone_of(*pair);
  own.detach().zero_();
  EXPECT_THAT(gradients_at_one(*copy), ElementsAre(18, 18));
  EXPECT_FALSE(own.grad().defined());
}

struct AdaptedImpl : torch::nn::Cloneable<AdaptedImpl> {
  explicit AdaptedImpl(bool hooks_itself) : hooks_itself(hooks_itself) { AdaptedImpl::reset(); }
  void reset() override {
    gain = register_parameter("gain", torch::tensor(3.0));
    fc = register_module("fc", times_two<nn::Linear>());
    if (hooks_itself) fc->register_forward_hook(Gain{gain});
  }
  Tensor forward(const Tensor& x) { return fc(x); }

  bool hooks_itself;
  Tensor gain;
  nn::Linear fc = nullptr;
};

TEST(Clone, UnderAStockRootAHookFindsTheCopysParameterOrTheErrorNamesTheWay) {
  const AdaptedImpl by_constructor(true);
  EXPECT_THAT(gradients_at_one(*clone_of(by_constructor)), ElementsAre(2, 3));
  AdaptedImpl later(false);
  later.fc->register_forward_hook(Gain{later.gain});
  EXPECT_THAT([&] { later.clone(); }, fails_with("tenter::clone(*model)"));
  EXPECT_THAT(gradients_at_one(*clone(later)), ElementsAre(2, 3));
  EXPECT_TRUE(has_no_gradient(by_constructor) && has_no_gradient(later));
}

TEST(Clone, AStockContainerRefusesToUntieAHookFromASiblingsParameter) {
  const torch::nn::Sequential model(Scaler{}, Scaler{});
  find(*model.ptr(), "0").register_forward_hook(Gain{model->parameters()[1]});
  const torch::nn::ModuleList list(model->ptr(0), model->ptr(1));
  EXPECT_THAT([&] { model->clone(); }, fails_with("tenter::clone(*model)"));
  EXPECT_THAT([&] { list->clone(); }, fails_with("tenter::clone(*model)"));
  EXPECT_THAT(gradients_at_one(*clone(*model)), ElementsAre(4, 8));
  EXPECT_TRUE(has_no_gradient(*model));
}

TEST(Clone, AStockContainerThatSplitsASharedModuleIsWarnedOfAndNoOtherClone) {
  const nn::Linear shared(1, 1);
  const Warnings warnings;
  const torch::nn::Sequential once(shared, nn::Linear(1, 1));
  const std::array copies{once->clone(), once->clone(), shared->clone(), shared->clone()};
  const torch::nn::Sequential twice(shared, shared);
  const auto whole = clone(*twice);
  EXPECT_THAT(warnings.messages, ElementsAre());
  twice->clone();
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("tenter::clone(*model)")));
}

TEST(Clone, ALambdaThatHasCapturedAPartOfTheModelIsRefused) {
  ScalerPair pair;
  const auto times = [](const Tensor& factor) {
    return [factor](Call& call) { call.outputs[0] = call.outputs[0] * factor; };
  };
  {
    const ScopedHook hook = pair->first->register_forward_hook(times(pair->second->weight));
    EXPECT_THAT([&] { clone(*pair); }, fails_with("\"weight\" of", "TENTER_REGISTER_HOOK"));
  }
  {
    const ScopedHook hook = pair->first->register_full_backward_hook(
        [sibling = pair->second](BackwardCall& /*call*/) { sibling.ptr()->zero_grad(); });
    EXPECT_THAT([&] { pair->clone(); }, fails_with("captured", "ScalerImpl"));
  }
  pair->first->register_forward_hook(times(pair->second->weight), {.transient = true});
  pair->first->register_forward_hook(times(torch::tensor(3.0)));
  pair->first->register_forward_hook(Gain{pair->second->weight});
  EXPECT_THAT(gradients_at_one(*clone_of(*pair)), ElementsAre(12, 24));
}

TEST(Clone, TensorsThatOverlapDoSoInTheCopy) {
  nn::Sequential model(nn::Linear(2, 3), nn::Linear(3, 2));
  const std::vector<Tensor> weights = model->parameters();
  const Tensor all = torch::arange(40.0);
  weights[0].set_data(all.slice(0, 21, 27).view({3, 2}));
  weights[2].set_data(weights[0].t());
  model->register_forward_hook(Gain{weights[0].detach()[1]});
  model->register_forward_hook(Gain{weights[0][2]});
  const auto copy = clone_of(*model);
  const Tensor x = torch::ones(2);
  const Tensor before = model(x);
  EXPECT_TRUE(copy->forward(x).equal(before));
  copy->parameters()[0].detach().add_(1);
  EXPECT_TRUE(model(x).equal(before));
  weights[0].detach().add_(1);
  EXPECT_TRUE(copy->forward(x).equal(model(x)));
}

TEST(Clone, AModuleInTwoNestedContainersStaysOne) {
  const auto ours = times_two<nn::Linear>();
  const auto stock = times_two<torch::nn::Linear>();
  for (const nn::Sequential& model :
       {nn::Sequential(nn::Sequential(ours, nn::Identity()), nn::Sequential(ours, nn::Identity())),
        nn::Sequential(stock, nn::ModuleList(stock)),
        nn::Sequential(ours, Hooked<torch::nn::Sequential>(torch::nn::Sequential(ours)))}) {
    EXPECT_THAT(gradients_at_one(*clone_of(*model)), ElementsAre(4, 4));
    EXPECT_TRUE(has_no_gradient(*model));
  }
  EXPECT_THAT(gradients_at_one(*clone(*torch::nn::Sequential(ours, ours))), ElementsAre(4, 4));
  EXPECT_THAT([&] { clone(*torch::nn::Sequential(stock, stock)); }, fails_with("tenter::nn layer"));
}

struct HolderImpl : Module<Tensor(const Tensor&)> {
  Tensor compute(const Tensor& x) override { return second(first(x)); }
  std::shared_ptr<Hookable> rebuild() const override { return std::make_shared<HolderImpl>(); }

  nn::Linear first = register_module("first", times_two<nn::Linear>());
  nn::Linear second = register_module("second", times_two<nn::Linear>());
  torch::nn::Dropout stock = register_module("stock", torch::nn::Dropout(0.5));
  nn::Sequential list = register_module("list", nn::Sequential(nn::Functional(torch::relu)));
};

TEST(Clone, KeepsTiesThatWereMadeAfterTheConstructor) {
  const auto model = std::make_shared<HolderImpl>();
  EXPECT_THAT(gradients_at_one(*clone_of(*nn::Sequential(model, model->first))),
              ElementsAre(8, 4, 8));
  EXPECT_THAT(gradients_at_one(*clone_of(*nn::Sequential(model->first, model))),
              ElementsAre(8, 8, 4));

  model->second->weight.set_data(model->first->weight);
  const auto by_memory = clone_of(*model);
  EXPECT_TRUE(by_memory->second->weight.is_set_to(by_memory->first->weight));
  EXPECT_FALSE(by_memory->first->weight.is_set_to(model->first->weight));

  model->second->weight = model->first->weight;
  EXPECT_THAT(gradients_at_one(*clone_of(*model)), ElementsAre(4, 0));
  EXPECT_TRUE(has_no_gradient(*model));
}

TEST(Clone, HasTheLayersAndOptionsOfTodayOrSaysWhyNot) {
  const auto model = std::make_shared<HolderImpl>();
  model->stock->options.p(0.25);
  model->list->replace_module("0", nn::Functional(torch::tanh));
  model->list->push_back(nn::Linear(1, 3));
  EXPECT_EQ(c10::str(*clone_of(*model)), c10::str(*model));
  EXPECT_TRUE(clone_of(*model)->list(-torch::ones(1)).equal(model->list(-torch::ones(1))));

  std::swap(model->first, model->second);
  EXPECT_THAT([&] { model->clone(); }, fails_with("\"first\"", "replace_module"));
  std::swap(model->first, model->second);
  model->replace_module("stock", torch::nn::ReLU());
  EXPECT_THAT([&] { model->clone(); }, fails_with("cannot clone"));
}

TEST(Clone, KeepsTheOrderOfParametersAndTheModeOfASharedModule) {
  nn::Linear fc(2, 2);
  weight_norm(*fc);
  remove_parametrizations(*fc);
  EXPECT_THAT(fc->clone()->named_parameters().keys(), ElementsAre("bias", "weight"));

  nn::Sequential model(fc, nn::ModuleList(fc));
  model->eval();
  fc->train();
  EXPECT_TRUE(clone_of(*model)->ptr(0)->is_training());
}

struct ClassifierImpl : torch::nn::Cloneable<ClassifierImpl> {
  ClassifierImpl() { ClassifierImpl::reset(); }
  void reset() override { head = register_module("head", nn::Linear(4, classes)); }
  void reset_head(int64_t count) { head = replace_module("head", nn::Linear(4, classes = count)); }
  Tensor forward(const Tensor& x) { return head(x); }

  int64_t classes = 2;
  nn::Linear head = nullptr;
};

TEST(ChildEdits, AHookedFollowsItsLayer) {
  Hooked<ClassifierImpl> classifier;
  torch::nn::Sequential parent(classifier);
  classifier->layer().reset_head(10);
  EXPECT_EQ(parent->parameters().at(0).size(0), 10);
  EXPECT_EQ(clone_of(*classifier)->forward(torch::ones(4)).size(0), 10);

  const Warnings expected;
  ClassifierImpl& kept = classifier->layer();
  kept.reset_head(7);
  EXPECT_EQ(&find(*parent, "0.head"), kept.head.get());
  kept.reset_head(5);
  kept.register_buffer("seen", torch::ones(1));
  EXPECT_EQ(state_dict(*parent).at("0.head.bias").size(0), 5);
  EXPECT_TRUE(state_dict(*parent).contains("0.seen"));
}

TEST(ChildEdits, ATenterModuleListsWhatAKeptReferenceHasRegistered) {
  Hooked<ClassifierImpl> classifier;
  const nn::Sequential parent(classifier);
  ClassifierImpl& kept = classifier->layer();
  const Warnings warnings;
  kept.reset_head(7);
  EXPECT_TRUE(classifier->parameters().at(0).is_same(kept.head->weight));
  kept.reset_head(5);
  EXPECT_TRUE(parent->named_parameters()["0.head.bias"].is_same(kept.head->bias));
  kept.register_buffer("seen", torch::ones(1));
  EXPECT_EQ(parent->buffers().size(), 1);
  EXPECT_THAT(warnings.messages, ElementsAre());
}

TEST(ChildEdits, AnEditThatAStockParentMayHaveMissedIsWarnedOfAtTheNextCall) {
  Hooked<ClassifierImpl> classifier;
  torch::nn::Sequential parent(classifier);
  ClassifierImpl& kept = classifier->layer();
  const Warnings warnings;
  kept.reset_head(7);
  for (int i = 0; i < 2; ++i) parent->forward(torch::ones(4));
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("optimizer")));
  EXPECT_TRUE(parent->parameters().at(0).is_same(kept.head->weight));
}

TEST(ChildEdits, AHookedFollowsWhatItsLayerRegistersInACall) {
  struct LazyImpl : torch::nn::Module {
    Tensor forward(const Tensor& x) {
      if (!gain.defined()) gain = register_parameter("gain", torch::ones_like(x));
      return x * gain;
    }
    Tensor gain;
  };
  torch::nn::Sequential parent(Hooked<LazyImpl>{});
  const Warnings warnings;
  EXPECT_THAT(gradients_at_one(*parent), ElementsAre(1));
  EXPECT_THAT(warnings.messages, ElementsAre());
}

TEST(ChildEdits, FindRefusesAChildThatItsParentWouldNotCall) {
  const auto never = fails_with("could never run");
  torch::nn::TransformerEncoderLayer stock(4, 2);
  nn::TransformerDecoderLayer ours(4, 2);
  stock->replace_module("self_attn", nn::MultiheadAttention(4, 2));
  ours->replace_module("linear1", nn::Linear(4, 2048));
  EXPECT_THAT([&] { find(*stock, "self_attn"); }, never);
  EXPECT_THAT([&] { find(*ours, "linear1"); }, never);

  torch::nn::Sequential list(Scaler{});
  list->replace_module("0", Scaler());
  EXPECT_THAT([&] { find(*list, "0"); }, never);

  ScalerPair pair;
  const Scaler other = pair->replace_module("first", Scaler());
  EXPECT_THAT([&] { find(*pair, "first"); },
              fails_with("could never run", "member = replace_module"));
  EXPECT_THAT([&] { const Capture capture(*pair, {"first"}); }, never);
  const auto copy = std::make_shared<PairImpl>(*pair);
  EXPECT_THAT([&] { find(*copy, "first"); }, never);
  pair->first = other;
  EXPECT_EQ(&find(*pair, "first"), other.get());

  const nn::LayerNorm norm(torch::nn::LayerNormOptions({4}));
  torch::nn::TransformerEncoder encoder(
      torch::nn::TransformerEncoderOptions(torch::nn::TransformerEncoderLayer(4, 2), 1)
          .norm(torch::nn::AnyModule(norm)));
  EXPECT_EQ(find(*encoder, "norm").name(), norm->name());
}

TEST(As, MatchesALayerWhetherConvertedOrNot) {
  nn::Sequential model(nn::Linear(2, 2), torch::nn::Linear(2, 2), nn::ReLU());
  model->apply([](torch::nn::Module& module) {
    if (auto* linear = as<torch::nn::Linear>(module)) torch::nn::init::constant_(linear->bias, 3);
  });
  EXPECT_EQ(number(model->parameters()[1].sum() + model->parameters()[3].sum()), 12);
  EXPECT_EQ(as<torch::nn::Linear>(model[2]), nullptr);
  EXPECT_NE(as<torch::nn::LinearImpl>(model->ptr(0)), nullptr);
  EXPECT_EQ(as<nn::Linear>(model[0]), model->ptr(0).get());
}

}  // namespace
}  // namespace tenter::testing
