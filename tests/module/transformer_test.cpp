#include <gmock/gmock.h>
#include <tenter/capture.h>
#include <tenter/checkpoint.h>
#include <tenter/guard.h>
#include <tenter/nn.h>
#include <tenter/parametrize.h>
#include <tenter/seal.h>
#include <tenter/state_dict.h>
#include <torch/torch.h>

#include <sstream>
#include <thread>

#include "tests/support/expect.h"
#include "tests/support/modules.h"
#include "tests/support/saved_hooks.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

using ::testing::ElementsAre;
using torch::Tensor;

// With the number that the generator gives next, which is what a later layer would start from.
template <class Holder, class... Options>
std::pair<Holder, double> seeded(const Options&... options) {
  torch::manual_seed(7);
  Holder module(options...);
  return {module, number(torch::rand({}))};
}

void expect_same_weights(const torch::nn::Module& ours, const torch::nn::Module& stock) {
  ASSERT_EQ(ours.named_parameters().keys(), stock.named_parameters().keys());
  for (const auto& item : stock.named_parameters()) {
    EXPECT_TRUE(ours.named_parameters()[item.key()].equal(*item)) << item.key();
  }
}

// In training, so with dropout. Outputs bit for bit, and gradients to rounding.
void expect_same_results(auto& ours, auto& stock, const auto& call) {
  const auto run = [&](auto& module) {
    torch::manual_seed(3);
    module->zero_grad();
    Tensor y = call(module);
    (y * torch::randn_like(y)).sum().backward();
    return y;
  };
  EXPECT_TRUE(run(ours).equal(run(stock)));
  for (const auto& item : stock->named_parameters()) {
    const Tensor gradient = ours->named_parameters()[item.key()].grad();
    EXPECT_TRUE(gradient.allclose(item->grad(), 1e-6, 1e-6)) << item.key();
  }
}

template <class Ours, class Stock>
void expect_twins(const auto& call, const auto&... options) {
  auto [ours, after_ours] = seeded<Ours>(options...);
  auto [stock, after_stock] = seeded<Stock>(options...);
  EXPECT_EQ(after_ours, after_stock);
  EXPECT_EQ(ours->name(), stock->name());
  expect_same_weights(*ours, *stock);
  expect_same_results(ours, stock, call);

  const auto reset = [](auto& module) {
    torch::manual_seed(5);
    if constexpr (requires { module->_reset_parameters(); }) {
      module->_reset_parameters();
    } else {
      module->reset_parameters();
    }
  };
  reset(ours);
  reset(stock);
  expect_same_weights(*ours, *stock);
}

class Transformers : public ::testing::Test {
 protected:
  static Tensor padding(int64_t steps) {
    return torch::arange(steps).unsqueeze(0) >= torch::tensor({{steps}, {steps - 2}});
  }
  static Tensor causal(int64_t steps) {
    return nn::TransformerImpl::generate_square_subsequent_mask(steps);
  }

  Tensor run(nn::Transformer& module) const {
    return module(src, tgt, causal(5), causal(3), memory_mask, padding(5), padding(3), padding(5));
  }

  const torch::nn::TransformerEncoderLayerOptions encoding =
      torch::nn::TransformerEncoderLayerOptions(8, 2).dim_feedforward(6);
  const torch::nn::TransformerDecoderLayerOptions decoding =
      torch::nn::TransformerDecoderLayerOptions(8, 2).dim_feedforward(6);
  const torch::nn::TransformerOptions whole =
      torch::nn::TransformerOptions(8, 2, 2, 2).dim_feedforward(6).dropout(0);
  const torch::nn::LayerNormOptions normalizing{{8}};
  const Tensor src = torch::randn({5, 2, 8});
  const Tensor tgt = torch::randn({3, 2, 8});
  const Tensor memory_mask = torch::randn({3, 5});
  nn::Transformer model{whole};
};

TEST_F(Transformers, AttentionIsTheStockOneUnderEveryOption) {
  for (unsigned flags = 0; flags < 64; ++flags) {
    SCOPED_TRACE(flags);
    const auto has = [&](unsigned bit) { return (flags >> bit & 1U) != 0; };
    const int64_t width = has(3) ? 4 : 8;
    const auto options = torch::nn::MultiheadAttentionOptions(8, 2)
                             .dropout(0.25)
                             .bias(has(0))
                             .add_bias_kv(has(1))
                             .add_zero_attn(has(2))
                             .kdim(width)
                             .vdim(width);
    const Tensor key = torch::randn({5, 2, width});
    const Tensor value = has(4) ? key : torch::randn({5, 2, width});
    expect_twins<nn::MultiheadAttention, torch::nn::MultiheadAttention>(
        [&](auto& attention) {
          const auto [y, weights] = has(5)
                                        ? attention(tgt, key, value)
                                        : attention(tgt, key, value, padding(5), true, memory_mask,
                                                    /*average_attn_weights=*/false);
          return torch::cat({y.flatten(), weights.flatten()});
        },
        options);
  }
}

TEST_F(Transformers, LayersAreTheStockOnesWithEveryActivation) {
  const std::vector<torch::nn::activation_t> activations{torch::kReLU, torch::kGELU,
                                                         [](const Tensor& x) { return x.tanh(); }};
  for (const auto& activation : activations) {
    expect_twins<nn::TransformerEncoderLayer, torch::nn::TransformerEncoderLayer>(
        [&](auto& layer) { return layer(src) + layer->forward(src, {}, padding(5)); },
        torch::nn::TransformerEncoderLayerOptions(encoding).activation(activation));
    expect_twins<nn::TransformerDecoderLayer, torch::nn::TransformerDecoderLayer>(
        [&](auto& layer) {
          return layer(tgt, src, causal(3), memory_mask, padding(3), padding(5));
        },
        torch::nn::TransformerDecoderLayerOptions(decoding).activation(activation));
  }
}

TEST_F(Transformers, StacksAreTheStockOnes) {
  const torch::nn::AnyModule norm{torch::nn::LayerNorm(normalizing)};
  expect_twins<nn::TransformerEncoder, torch::nn::TransformerEncoder>(
      [&](auto& encoder) { return encoder(src, causal(5), padding(5)); },
      torch::nn::TransformerEncoderOptions(encoding, 2).norm(norm));
  expect_twins<nn::TransformerDecoder, torch::nn::TransformerDecoder>(
      [&](auto& decoder) { return decoder(tgt, src); },
      torch::nn::TransformerDecoderLayer(decoding), 2);
  expect_twins<nn::Transformer, torch::nn::Transformer>(
      [&](auto& both) {
        return both(src, tgt, causal(5), causal(3), memory_mask, padding(5), padding(3),
                    padding(5));
      },
      torch::nn::TransformerOptions(whole).dropout(0.1));
}

TEST_F(Transformers, ConvertedPrototypesGiveTheStockValuesAndPassOnTheirHooks) {
  Log log;
  torch::manual_seed(1);
  nn::TransformerEncoderLayer layer(encoding);
  layer->linear2->register_forward_hook(log.hook("linear2"));
  nn::TransformerEncoder encoder(layer, 2, torch::nn::LayerNorm(normalizing));
  const nn::TransformerDecoder decoder(nn::TransformerDecoderLayer(decoding), 2);
  nn::Transformer ours(torch::nn::TransformerOptions(whole)
                           .custom_encoder(torch::nn::AnyModule(encoder))
                           .custom_decoder(torch::nn::AnyModule(decoder)));

  torch::manual_seed(1);
  const torch::nn::TransformerEncoder stock_encoder(
      torch::nn::TransformerEncoderOptions(encoding, 2)
          .norm(torch::nn::AnyModule(torch::nn::LayerNorm(normalizing))));
  const torch::nn::TransformerDecoder stock_decoder(torch::nn::TransformerDecoderLayer(decoding),
                                                    2);
  const torch::nn::Transformer stock(torch::nn::TransformerOptions(whole)
                                         .custom_encoder(torch::nn::AnyModule(stock_encoder))
                                         .custom_decoder(torch::nn::AnyModule(stock_decoder)));
  expect_same_weights(*encoder, *stock_encoder);
  expect_same_weights(*ours, *stock);

  find(*encoder, "norm").register_forward_hook(log.hook("norm"));
  encoder->reset_parameters();
  encoder(src);
  EXPECT_EQ(log.take(), "linear2 linear2 norm");
  run(ours);
  EXPECT_EQ(log.take(), "linear2 linear2");
}

TEST_F(Transformers, AStockOneThatExistsIsConvertedWithItsTensorsAndMode) {
  torch::nn::Transformer stock(torch::nn::TransformerOptions(whole).dropout(0.5));
  stock->eval();
  nn::Transformer ours(stock);
  for (const auto& module : ours->modules()) EXPECT_FALSE(module->is_training()) << module->name();
  for (const auto& item : stock->named_parameters()) {
    EXPECT_TRUE(ours->named_parameters()[item.key()].is_same(*item));
  }
  EXPECT_TRUE(ours(src, tgt).equal(stock(src, tgt)));
}

TEST_F(Transformers, CaptureFindsEveryPartAndEachRunsOnce) {
  const Tensor plain = run(model);
  {
    const Capture outputs(*model, {"*"});
    EXPECT_TRUE(run(model).equal(plain));
  }
  // Backward hooks hand attention three tensors for one, which it then projects one by one.
  const Capture capture(*model, {"*"}, {.gradients = true});
  const Tensor y = run(model);
  y.square().sum().backward();
  EXPECT_TRUE(y.allclose(plain, 1e-5, 1e-5));

  std::vector<std::string> paths = torch::nn::Transformer(whole)->named_modules().keys();
  for (const std::string& path : std::vector(paths)) {
    if (path.ends_with("_attn")) paths.push_back(path + ".attn_weights");
  }
  EXPECT_THAT(capture.paths(), ::testing::UnorderedElementsAreArray(paths));
  for (const std::string& path : paths) {
    EXPECT_EQ(capture.gradient(path).sizes(), capture.output(path).sizes()) << path;
    EXPECT_EQ(&find(*model, path), model->named_modules()[path].get());
  }
  const std::string attention = "decoder.layers.1.multihead_attn";
  EXPECT_TRUE(capture.output(attention + ".out_proj").equal(capture.output(attention)));
  EXPECT_TRUE(capture.output("encoder.layers").equal(capture.output("encoder.layers.1")));

  const Tensor weights = capture.output("encoder.layers.0.self_attn.attn_weights");
  EXPECT_THAT(weights.sizes(), ElementsAre(2, 2, 5, 5));
  EXPECT_TRUE(weights.sum(-1).allclose(torch::ones({2, 2, 5})));
  EXPECT_EQ(number(weights.triu(1).sum() + weights[1].slice(-1, 3).sum()), 0);
}

TEST_F(Transformers, AHookReplacesTheAttentionWeights) {
  nn::MultiheadAttention attention(8, 2);
  const HookHandle handle = attention->attn_weights->register_forward_hook(
      [](Call& call) { call.outputs[0] = torch::eye(5).expand({2, 2, 5, 5}); });
  const auto [y, weights] = attention(src, src, src);
  const Tensor values = torch::linear(src, attention->in_proj_weight.chunk(3)[2]);
  EXPECT_TRUE(y.allclose(attention->out_proj(values), 1e-5, 1e-6));
  EXPECT_TRUE(weights.equal(torch::eye(5).expand({2, 5, 5})));

  handle.remove();
  attention->attn_weights->register_forward_hook(
      [](Call& call) { call.outputs[0] = torch::eye(5); });
  EXPECT_THAT([&] { attention(src, src, src); }, fails_with("[2, 2, 5, 5]", "left [5, 5]"));
}

TEST_F(Transformers, APreHookAsksForTheWeightsOrAddsAMask) {
  nn::TransformerEncoderLayer layer(encoding);
  layer->eval();
  const Tensor masked = layer(src, causal(5));
  layer->self_attn->register_forward_pre_hook([](Call& call) {
    call.inputs[4] = causal(5);
    call.replace_argument(4, true);
    call.replace_argument(6, false);
  });
  const Capture capture(*layer, {"self_attn*"});
  EXPECT_TRUE(layer(src).equal(masked));
  EXPECT_TRUE(
      capture.calls("self_attn")[0].outputs[1].equal(capture.output("self_attn.attn_weights")));
}

TEST_F(Transformers, InputsThatAreMerelyEqualEachGetTheirGradient) {
  nn::MultiheadAttention attention(8, 2);
  attention->to(torch::kDouble);
  const auto gradients = [&](double apart) {
    std::vector<Tensor> inputs;
    for (const int i : {0, 1, 2})
      inputs.push_back((src.to(torch::kDouble) + i * apart).requires_grad_());
    const Tensor y = std::get<0>(attention(inputs[0], inputs[1], inputs[2]));
    return torch::stack(torch::autograd::grad({y.square().sum()}, inputs));
  };
  EXPECT_TRUE(gradients(0).allclose(gradients(1e-12)));
}

TEST_F(Transformers, BadInputsAndMasksAreNamed) {
  nn::MultiheadAttention attention(8, 2);
  const Tensor none;
  EXPECT_THAT([&] { attention(src[0], src, src); }, fails_with("query", "batch, 8]", "[2, 8]"));
  EXPECT_THAT([&] { attention(src, src, tgt); }, fails_with("one length", "[3, 2, 8]"));
  EXPECT_THAT([&] { attention(tgt, src, src, none, true, causal(3)); },
              fails_with("attention mask", "[3, 5]", "[3, 3]"));
  EXPECT_THAT([&] { attention(tgt, src, src, padding(5).t()); }, fails_with("[2, 5]", "[5, 2]"));
  EXPECT_THAT([&] { attention(tgt, src, src, torch::zeros({2, 5})); }, fails_with("Bool", "Float"));
  EXPECT_THAT([&] { model(src, tgt.slice(1, 1)); }, fails_with("one batch size", "[3, 1, 8]"));

  const c10::WarningUtils::WarnAlways always;
  const Warnings warnings;
  attention(src, src, src, none, true, causal(5) < 0);
  EXPECT_THAT(warnings.messages, ElementsAre(::testing::HasSubstr("hides nothing")));
}

TEST_F(Transformers, AStockContainerFillsInTheDefaults) {
  Log log;
  nn::TransformerEncoder encoder(torch::nn::TransformerEncoderOptions(encoding, 1));
  encoder->eval();
  encoder->register_forward_hook(log.hook("encoder"));
  EXPECT_TRUE(torch::nn::Sequential(encoder)->forward(src).equal(nn::Sequential(encoder)(src)));
  EXPECT_EQ(log.take(), "encoder encoder");
}

// Hooks on both new kinds of part, and parametrizations of both kinds of weight.
void dress_transformer(nn::Transformer& model) {
  find(*model, "encoder.layers.1.self_attn.attn_weights")
      .register_forward_hook(Gain{torch::tensor(0.5)});
  find(*model, "decoder.layers.0.multihead_attn.out_proj")
      .register_forward_hook(Gain{torch::tensor(3.0)});
  weight_norm(*model, "encoder.layers.0.self_attn.in_proj_weight");
  weight_norm(*model, "decoder.layers.1.self_attn.out_proj.weight");
}

TEST_F(Transformers, ClonesAndBothKindsOfFileKeepHooksAndParametrizations) {
  const Tensor plain = run(model);
  dress_transformer(model);
  const Tensor y = run(model);
  EXPECT_FALSE(y.allclose(plain));

  nn::Transformer copy(clone_of(*model));
  EXPECT_TRUE(run(copy).equal(y));
  run(copy).square().sum().backward();
  for (const Tensor& parameter : copy->parameters()) EXPECT_TRUE(parameter.grad().defined());
  for (const Tensor& parameter : model->parameters()) EXPECT_FALSE(parameter.grad().defined());

  const ScratchFolder folder;
  save(*model, folder / "model");
  nn::Transformer loaded(whole);
  load(*loaded, folder / "model");
  EXPECT_TRUE(run(loaded).equal(y));

  std::stringstream archive;
  torch::save(model, archive);
  nn::Transformer from_archive(whole);
  torch::load(from_archive, archive);
  EXPECT_TRUE(run(from_archive).equal(y));
}

TEST_F(Transformers, FilesPassBetweenStockWrappedAndConvertedOnes) {
  const ScratchFolder folder;
  const auto expect_passes = [&](auto from, const auto& make) {
    std::stringstream archive;
    torch::save(from, archive);
    auto first = make();
    torch::load(first, archive);
    expect_same_weights(*first, *from);
    save(*from, folder / "model");
    auto second = make();
    load(*second, folder / "model");
    expect_same_weights(*second, *from);
    EXPECT_EQ(second->has_hooks(), from->has_hooks());
  };
  // The wrapped stock one is what tenter::nn::Transformer was in 0.2.0.
  Hooked<torch::nn::Transformer> wrapped(whole);
  wrapped->register_forward_hook(Gain{torch::tensor(2.0)});
  expect_passes(wrapped, [&] { return nn::Transformer(whole); });
  expect_passes(model, [&] { return Hooked<torch::nn::Transformer>(whole); });

  torch::nn::Transformer stock(whole);
  std::stringstream there;
  torch::save(model, there);
  torch::load(stock, there);
  expect_same_weights(*model, *stock);
  stock->reset_parameters();
  std::stringstream back;
  torch::save(stock, back);
  torch::load(model, back);
  expect_same_weights(*model, *stock);
}

TEST_F(Transformers, AStockParentsCloneKeepsTheHooksInside) {
  nn::TransformerEncoderLayer layer(encoding);
  layer->self_attn->attn_weights->register_forward_hook(Gain{torch::tensor(0.5)});
  torch::nn::Sequential parent(layer);
  parent->eval();
  const auto copy = clone_of(*parent);
  EXPECT_TRUE(copy->forward(src).equal(parent->forward(src)));
  EXPECT_FALSE(copy->parameters()[0].is_alias_of(parent->parameters()[0]));
}

TEST_F(Transformers, AReplacedPartIsCalledAndCloned) {
  nn::TransformerEncoder encoder(torch::nn::TransformerEncoderOptions(encoding, 3));
  encoder->eval();
  auto& layer = encoder->layers->at<nn::TransformerEncoderLayerImpl>(0);
  const nn::Linear unbiased(torch::nn::LinearOptions(8, 6).bias(false));
  layer.replace_module("linear1", unbiased);
  EXPECT_THAT([&] { find(*encoder, "layers.0.linear1"); }, fails_with("member = replace_module"));
  layer.linear1 = unbiased;
  layer.options.activation(torch::kGELU);
  const nn::TransformerEncoderLayer narrow(8, 1);
  encoder->layers->replace_module("1", narrow);
  encoder->layers->replace_module("2", narrow);
  encoder->norm = encoder->register_module("norm", nn::Tanh());
  encoder->eval();

  const Capture capture(*encoder, {"layers.0.linear1", "layers.1.self_attn.attn_weights", "norm"});
  const Tensor y = encoder(src);
  EXPECT_EQ(capture.calls("layers.0.linear1").size(), 1);
  EXPECT_EQ(capture.calls("layers.1.self_attn.attn_weights").at(1).outputs[0].size(1), 1);
  EXPECT_TRUE(capture.output("norm").equal(y));

  nn::TransformerEncoder copy(clone_of(*encoder));
  EXPECT_TRUE(copy(src).equal(y));
  EXPECT_EQ(copy->layers->ptr(1), copy->layers->ptr(2));
  EXPECT_NE(copy->layers->ptr(1), encoder->layers->ptr(1));
}

TEST_F(Transformers, GuardsSubstitutesAndSealsSeeThePartsInside) {
  Hookable& point = find(*model, "decoder.layers.1.self_attn.attn_weights");
  const torch::NoGradGuard no_grad;
  const Substitution installed =
      model->substitute([](const Tensor&, const Tensor& x) { return x; }, {.inference_only = true});
  Guard guard(*model);
  EXPECT_TRUE(model(src, tgt).equal(tgt)) << installed.reason();
  EXPECT_FALSE(run(model).equal(tgt));
  EXPECT_TRUE(guard.verify()) << guard.reason();

  Log log;
  const HookHandle handle = point.register_forward_hook(log.hook("weights"));
  EXPECT_FALSE(guard.valid());
  model(src, tgt);
  EXPECT_EQ(log.take(), "weights");
  handle.remove();

  Guard second(*model);
  EXPECT_TRUE(second.verify()) << second.reason();
  model->encoder->as<nn::TransformerEncoder>()->norm.reset();
  EXPECT_FALSE(second.verify());

  const Seal sealed = seal(model);
  EXPECT_THAT([&] { point.register_forward_hook(log.hook("late")); }, fails_with("sealed"));
}

TEST_F(Transformers, ThreadsEachCaptureTheirOwnWeights) {
  const std::string path = "encoder.layers.1.self_attn.attn_weights";
  weight_norm(*model, "encoder.layers.0.self_attn.in_proj_weight");
  const auto weights_for = [&](int64_t steps) {
    const Capture capture(*model, {path});
    model(src.slice(0, 0, steps), tgt);
    return capture.output(path);
  };
  std::vector<std::jthread> threads;
  for (const int64_t steps : {2, 3, 4}) {
    threads.emplace_back([&, steps, expected = weights_for(steps)] {
      for (int round = 0; round < 10; ++round) EXPECT_TRUE(weights_for(steps).allclose(expected));
    });
  }
}

}  // namespace
}  // namespace tenter::testing
