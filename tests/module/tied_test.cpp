#include <gmock/gmock.h>
#include <tenter/capture.h>
#include <tenter/checkpoint.h>
#include <tenter/guard.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/state_dict.h>
#include <tenter/tie_weights.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using torch::Tensor;

// GPT-2's shape: pre-norm blocks of causal attention, and a head that can share the embedding.
struct GptBlock : Module<Tensor(const Tensor&)> {
  nn::LayerNorm ln_1 = register_module("ln_1", nn::LayerNorm(std::vector<int64_t>{8}));
  nn::MultiheadAttention attn = register_module("attn", nn::MultiheadAttention(8, 2));
  nn::Sequential mlp =
      register_module("mlp", nn::Sequential(nn::LayerNorm(std::vector<int64_t>{8}),
                                            nn::Linear(8, 16), nn::GELU(), nn::Linear(16, 8)));

  Tensor compute(const Tensor& x) override {
    const Tensor mask = nn::TransformerImpl::generate_square_subsequent_mask(x.size(0));
    const Tensor normed = ln_1(x);
    const Tensor y = x + std::get<0>(attn(normed, normed, normed, Tensor(), false, mask));
    return y + mlp(y);
  }
};

enum class Tie : uint8_t { kNone, kProper, kAssigned };

// The root is stock, as a user's often is, and the head is registered before the weight's owner.
struct Gpt : torch::nn::Cloneable<Gpt> {
  explicit Gpt(Tie tie) : tie(tie) { Gpt::reset(); }
  void reset() override {
    head = register_module("head", nn::Linear(torch::nn::LinearOptions(8, 11).bias(false)));
    wte = register_module("wte", nn::Embedding(11, 8));
    wpe = register_module("wpe", nn::Embedding(4, 8));
    h = register_module("h",
                        nn::Sequential(std::make_shared<GptBlock>(), std::make_shared<GptBlock>()));
    if (tie == Tie::kProper) tie_weights(*this, "head.weight", "wte.weight");
    if (tie == Tie::kAssigned) head->weight = wte->weight;
  }

  Tensor logits() {
    const Tensor tokens = torch::tensor({{1, 5}, {2, 9}, {3, 0}, {4, 7}});
    return head(h(wte(tokens) + wpe(torch::arange(4)).unsqueeze(1)));
  }
  void train_once(torch::optim::Optimizer& optimizer) {
    optimizer.zero_grad();
    logits().square().mean().backward();
    optimizer.step();
  }
  bool is_tied() { return head->weight.is_same(wte->weight); }

  Tie tie;
  nn::Linear head = nullptr;
  nn::Embedding wte = nullptr, wpe = nullptr;
  nn::Sequential h = nullptr;
};

std::shared_ptr<Gpt> gpt(Tie tie) { return std::make_shared<Gpt>(tie); }

TEST(Tied, AnOptimizerTakesOneStepOnBothGradients) {
  const auto tied = gpt(Tie::kProper);
  const auto untied = gpt(Tie::kNone);
  EXPECT_EQ(tied->parameters().size() + 1, untied->parameters().size());
  load_state_dict(*untied, state_dict(*tied));
  untied->logits().square().mean().backward();
  const Tensor both = untied->wte->weight.grad() + untied->head->weight.grad();

  torch::optim::SGD sgd(tied->parameters(), 0.1);
  tied->train_once(sgd);
  EXPECT_TRUE(tied->head->weight.allclose(untied->wte->weight - 0.1 * both));
  EXPECT_TRUE(state_dict(*tied).at("head.weight").is_set_to(tied->wte->weight));
}

TEST(Tied, ItSurvivesEachKindOfCloneAndTo) {
  const Warnings warnings;
  const auto early = gpt(Tie::kProper);
  const auto late = gpt(Tie::kNone);
  tie_weights(*late, "head.weight", "wte.weight");
  for (const auto& [model, copy] :
       {std::pair{early, clone(*early)}, {early, clone_of(*early)}, {late, clone(*late)}}) {
    EXPECT_TRUE(copy->is_tied());
    EXPECT_FALSE(copy->head->weight.is_alias_of(model->head->weight));
    EXPECT_EQ(copy->named_parameters().keys(), model->named_parameters().keys());
    EXPECT_TRUE(copy->logits().equal(model->logits()));
    copy->to(torch::kDouble);
    EXPECT_TRUE(copy->is_tied());
    EXPECT_EQ(clone(*copy)->logits().scalar_type(), torch::kDouble);
  }
  EXPECT_THAT(warnings.messages, IsEmpty());

  const auto split = clone_of(*late);
  EXPECT_TRUE(split->logits().equal(late->logits()));
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("tenter::clone(*model)")));
}

TEST(Tied, ACloneWithoutTheOwnerGetsAParameterOfItsOwn) {
  const auto model = gpt(Tie::kProper);
  const auto head = clone(*model->head);
  ASSERT_THAT(head->named_parameters().keys(), ElementsAre("weight"));
  EXPECT_TRUE(head->parameters()[0].is_same(head->weight));
  EXPECT_TRUE(head->weight.requires_grad());
  EXPECT_TRUE(head->weight.equal(model->wte->weight));
  EXPECT_FALSE(head->weight.is_alias_of(model->wte->weight));
}

TEST(Tied, ARunResumesBitForBitWithEitherKindOfTie) {
  const Warnings warnings;
  const ScratchFolder folder;
  for (const Tie tie : {Tie::kProper, Tie::kAssigned}) {
    const auto model = gpt(tie);
    model->head->register_forward_hook(Gain{model->wte->weight});
    torch::optim::Adam adam(model->parameters());
    model->train_once(adam);
    save(*model, folder / "run", {.optimizer = &adam});

    const auto resumed = gpt(tie);
    torch::optim::Adam other(resumed->parameters());
    load(*resumed, folder / "run", {.optimizer = &other});
    EXPECT_TRUE(resumed->is_tied());
    EXPECT_TRUE(resumed->head->hook<Gain>().held.is_same(resumed->wte->weight));
    model->train_once(adam);
    resumed->train_once(other);
    EXPECT_TRUE(resumed->logits().equal(model->logits()));
  }
  EXPECT_THAT(warnings.messages, IsEmpty());
}

TEST(Tied, BothKindsOfFileHaveTheLiveWeightUnderBothKeys) {
  const ScratchFolder folder;
  for (const Tie from : {Tie::kProper, Tie::kAssigned}) {
    const auto model = gpt(from);
    save(*model, folder / "model");
    torch::save(model, folder / "archive");
    for (const Tie to : {Tie::kNone, Tie::kProper, Tie::kAssigned}) {
      const auto first = gpt(to);
      load(*first, folder / "model");
      auto second = gpt(to);
      torch::load(second, folder / "archive");
      for (const auto& loaded : {first, second}) {
        EXPECT_TRUE(loaded->logits().equal(model->logits()));
        EXPECT_EQ(loaded->is_tied(), to != Tie::kNone);
      }
    }
  }
}

TEST(Tied, AFileMayHaveTheWeightOnceButNotTwoOfThem) {
  const auto model = gpt(Tie::kProper);
  for (const char* absent : {"head.weight", "wte.weight"}) {
    StateDict once = state_dict(*model);
    once.erase(absent);
    const auto loaded = gpt(Tie::kProper);
    load_state_dict(*loaded, once);
    EXPECT_TRUE(loaded->logits().equal(model->logits()));
  }
  auto untied = gpt(Tie::kNone);
  EXPECT_THAT([&] { load_state_dict(*model, state_dict(*untied)); }, fails_with("ties the two"));

  // 0.2.0 saved an assigned member's dead tensor, so such a file has two.
  const auto assigned = gpt(Tie::kAssigned);
  load_state_dict(*assigned, state_dict(*untied));
  EXPECT_TRUE(assigned->head->weight.equal(untied->wte->weight));
  std::stringstream archive;
  torch::save(untied, archive);
  auto tied = gpt(Tie::kProper);
  torch::load(tied, archive);
  EXPECT_TRUE(tied->head->weight.equal(untied->wte->weight));
}

TEST(Tied, AnAssignmentIsFollowedOrWarnedOfInAnyModule) {
  const Warnings warnings;
  torch::nn::Embedding table(3, 2);
  torch::nn::Linear head(2, 3);
  head->weight = table->weight;
  EXPECT_TRUE(state_dict(*nn::Sequential(table, head)).at("1.weight").is_set_to(table->weight));
  EXPECT_THAT(warnings.messages, IsEmpty());

  ScalerPair pair;
  pair->second->weight = pair->first->weight;
  state_dict(*pair);
  nn::Linear fc(2, 2);
  fc->weight = fc->weight.detach().t();
  state_dict(*fc);
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("\"second.weight\" has been assigned"),
                                             HasSubstr("tenter::tie_weights()")));
}

TEST(Tied, AParametrizedOwnerLendsItsOriginalAlsoInClonesAndLoads) {
  const auto model = gpt(Tie::kProper);
  weight_norm(*model, "wte.weight");
  torch::optim::SGD sgd(model->parameters(), 0.1);
  model->train_once(sgd);
  const ScratchFolder folder;
  save(*model, folder / "model");
  const auto loaded = gpt(Tie::kProper);
  load(*loaded, folder / "model");
  for (const auto& each : {model, clone(*model), loaded}) {
    EXPECT_TRUE(each->logits().equal(model->logits()));
    EXPECT_TRUE(each->head->weight.is_same(
        each->named_parameters()["wte.parametrizations.weight.original1"]));
  }
}

TEST(Tied, ChainsAndCirclesLeaveOneOwner) {
  nn::Sequential model(nn::PReLU{}, nn::PReLU{}, nn::PReLU{});
  tie_weights(*model, "0.weight", "1.weight");
  tie_weights(*model, "1.weight", "2.weight");
  tie_weights(*model, "2.weight", "0.weight");
  tie_weights(*model, "2.weight", "2.weight");
  ASSERT_THAT(model->named_parameters().keys(), ElementsAre("2.weight"));
  model(-torch::ones(1)).backward();
  EXPECT_EQ(number(model->parameters()[0].grad()), -3 * 0.25 * 0.25);
  EXPECT_EQ(state_dict(*model).size(), 3);
}

TEST(Tied, CompiledCodeDoesNotOutliveTheTieOrAChangeOfTheOwnersWeight) {
  const auto model = gpt(Tie::kNone);
  const Guard before(*model);
  tie_weights(*model, "h.1.attn.in_proj_weight", "h.0.attn.in_proj_weight");
  EXPECT_THAT(before.reason(), HasSubstr("tied"));
  EXPECT_TRUE(clone(*model)->logits().equal(model->logits()));

  Hookable& block = find(*model, "h.1");
  const Substitution installed = block.substitute([](const Tensor& x) { return x; });
  EXPECT_EQ(installed.reason(), "");
  torch::nn::init::zeros_(model->named_parameters()["h.0.attn.in_proj_weight"]);
  EXPECT_NE(installed.reason(), "");

  Guard guard(block);
  EXPECT_TRUE(guard.verify()) << guard.reason();
  find(*model, "h.0").to(torch::kDouble);
  EXPECT_FALSE(guard.verify());
}

TEST(Tied, MisuseIsNamedAndChangesNothing) {
  nn::Sequential model(nn::Linear(2, 2), nn::Linear(2, 3), torch::nn::Linear(2, 2), Scaler(),
                       Scaler(), nn::Linear(2, 2));
  const auto tie = [&](const char* path, const char* source) {
    return [&, path, source] { tie_weights(*model, path, source); };
  };
  EXPECT_THAT(tie("0.weight", "1.weight"), fails_with("Float[2, 2]", "Float[3, 2]"));
  EXPECT_THAT(tie("0.wieght", "5.weight"), fails_with("\"0.wieght\"", "{weight, bias}"));
  EXPECT_THAT(tie("2.weight", "0.weight"), fails_with("tenter::nn name"));
  EXPECT_THAT(tie("3.weight", "4.weight"), fails_with("parameter_member"));
  model->at<nn::LinearImpl>(5).bias = model->at<nn::LinearImpl>(0).bias;
  EXPECT_THAT(tie("0.bias", "5.bias"), fails_with("assigned another tensor"));
  EXPECT_EQ(model->parameters().size(), 10);

  tie("5.bias", "0.bias")();
  EXPECT_THAT([&] { weight_norm(*model, "5.bias"); }, fails_with("is tied", "tie_weights()"));
  weight_norm(*model, "0.weight");
  EXPECT_THAT(tie("5.weight", "0.weight"), fails_with("remove_parametrizations"));
}

TEST(Gpt, AblatingAHeadByItsWeightsEqualsZeroingItsColumns) {
  const auto model = gpt(Tie::kProper);
  const auto pruned = clone(*model);
  torch::nn::init::zeros_(pruned->named_parameters()["h.1.attn.out_proj.weight"].slice(1, 4));
  EXPECT_FALSE(model->logits().allclose(pruned->logits()));

  const Tensor gates = torch::tensor({1.0, 0.0}, torch::requires_grad());
  find(*model, "h.1.attn.attn_weights").register_forward_hook([&](Call& call) {
    call.outputs[0] = call.outputs[0] * gates.view({2, 1, 1});
  });
  const Capture capture(*model, {"h.*.attn_weights"}, {.gradients = true});
  const Tensor logits = model->logits();
  EXPECT_TRUE(logits.allclose(pruned->logits(), 1e-5, 1e-6));
  EXPECT_THAT(capture.paths(), ElementsAre("h.0.attn.attn_weights", "h.1.attn.attn_weights"));
  EXPECT_EQ(number(capture.output("h.0.attn.attn_weights").triu(1).sum()), 0);

  logits.square().mean().backward();
  const Tensor attribution =
      capture.output("h.1.attn.attn_weights") * capture.gradient("h.1.attn.attn_weights");
  EXPECT_TRUE(attribution.select(1, 0).sum().allclose(gates.grad()[0], 1e-4));
}

}  // namespace
}  // namespace tenter::testing
