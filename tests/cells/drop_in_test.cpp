// tenter::nn::LSTM, GRU and RNN against the stock layers, and Stacked.
#include <tenter/cells/star.h>
#include <torch/torch.h>

#include <sstream>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

namespace packing = torch::nn::utils::rnn;
using Tensors = std::vector<Tensor>;
using ::testing::HasSubstr;

template <class Result>
Tensors flat(Result result) {
  Tensors tensors;
  for_each_tensor(result, [&](Tensor& tensor) { tensors.push_back(tensor); });
  return tensors;
}

void expect_all_close(const Tensors& actual, const Tensors& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) EXPECT_TRUE(is_close(actual[i], expected[i])) << i;
}

// The results, and the gradients of `sources` and the parameters.
template <class Call>
Tensors trained(torch::nn::Module& module, Tensors sources, const Call& call) {
  torch::manual_seed(7);
  Tensors all = flat(call());
  Tensor loss = torch::zeros({}, torch::kDouble);
  for (const Tensor& result : all) loss = loss + (result * torch::randn(result.sizes())).sum();
  std::ranges::copy(module.parameters(), std::back_inserter(sources));
  std::ranges::copy(torch::autograd::grad({loss}, sources), std::back_inserter(all));
  return all;
}

Tensor random(at::IntArrayRef sizes) {
  return torch::randn(sizes, torch::kDouble).requires_grad_();
}

template <class Ours, class Stock, class Options>
void expect_equals_stock(const Options& options, int64_t output_width) {
  torch::manual_seed(1);
  Stock stock(options);
  torch::manual_seed(1);
  Ours ours(options);
  SCOPED_TRACE(c10::str(*stock));
  ASSERT_EQ(ours->named_parameters().keys(), stock->named_parameters().keys());
  expect_all_close(ours->all_weights(), stock->all_weights());
  ours->set_fusion(Fusion::kRequired);
  ours->to(torch::kDouble);
  stock->to(torch::kDouble);

  const int64_t count = options.num_layers() * (options.bidirectional() ? 2 : 1);
  const Tensor x = options.batch_first() ? random({4, 6, 3}) : random({6, 4, 3});
  const auto first_of = [](const Tensor& h, const Tensor& c) {
    if constexpr (std::is_same_v<Stock, torch::nn::LSTM>) {
      return std::tuple(h, c);
    } else {
      return h + c.sum();
    }
  };
  const Tensor h = random({count, 4, output_width});
  const Tensor c = random({count, 4, options.hidden_size()});
  const auto same = [&](const Tensors& sources, const auto& call) {
    expect_all_close(trained(*ours, sources, [&] { return call(ours); }),
                     trained(*stock, sources, [&] { return call(stock); }));
  };
  same({x}, [&](auto& rnn) { return rnn->forward(x); });
  same({x, h, c}, [&](auto& rnn) { return rnn->forward(x, first_of(h, c)); });

  // The masks of dropout are drawn in another shape from here on.
  ours->eval();
  stock->eval();
  for (const bool sorted : {false, true}) {
    const Tensor lengths = sorted ? torch::tensor({6, 4, 4, 1}) : torch::tensor({2, 5, 1, 5});
    same({x, h, c}, [&](auto& rnn) {
      const auto packed = packing::pack_padded_sequence(x, lengths, options.batch_first(), sorted);
      const auto [y, last] = rnn->forward_with_packed_input(packed, first_of(h, c));
      return std::tuple(std::get<0>(packing::pad_packed_sequence(y)), last);
    });
  }

  const int batch_axis = options.batch_first() ? 0 : 1;
  Tensors expected = flat(
      stock->forward(x.narrow(batch_axis, 0, 1), first_of(h.narrow(1, 0, 1), c.narrow(1, 0, 1))));
  for (size_t i = 0; i < expected.size(); ++i) {
    expected[i] = expected[i].squeeze(i == 0 ? batch_axis : 1);
  }
  expect_all_close(flat(ours(x.select(batch_axis, 0), first_of(h.select(1, 0), c.select(1, 0)))),
                   expected);
}

template <class Options>
std::vector<Options> every_combination() {
  std::vector<Options> all;
  all.reserve(24);
  for (unsigned bits = 0; bits < 24; ++bits) {
    all.push_back(Options(3, 5)
                      .bias((bits & 1U) != 0)
                      .batch_first((bits & 2U) != 0)
                      .bidirectional((bits & 4U) != 0)
                      .num_layers(bits < 8 ? 1 : 3)
                      .dropout(bits < 16 ? 0 : 0.3));
  }
  return all;
}

TEST(DropIn, LstmEqualsTheStockOneWithEveryOption) {
  for (auto options : every_combination<torch::nn::LSTMOptions>()) {
    expect_equals_stock<nn::LSTM, torch::nn::LSTM>(options, 5);
    expect_equals_stock<nn::LSTM, torch::nn::LSTM>(options.proj_size(2), 2);
  }
}

TEST(DropIn, GruEqualsTheStockOneWithEveryOption) {
  for (const auto& options : every_combination<torch::nn::GRUOptions>()) {
    expect_equals_stock<nn::GRU, torch::nn::GRU>(options, 5);
  }
}

TEST(DropIn, RnnEqualsTheStockOneWithEveryOption) {
  for (auto options : every_combination<torch::nn::RNNOptions>()) {
    expect_equals_stock<nn::RNN, torch::nn::RNN>(options, 5);
    expect_equals_stock<nn::RNN, torch::nn::RNN>(options.nonlinearity(torch::kReLU), 5);
  }
}

TEST(DropIn, TheCellsEqualTheStockOnes) {
  const Tensor x = torch::randn({2, 3});
  const auto seeded = [&]<class Layer>() { return torch::manual_seed(1), flat(Layer(3, 5)(x)); };
  expect_all_close(seeded.operator()<nn::LSTMCell>(), seeded.operator()<torch::nn::LSTMCell>());
  expect_all_close(seeded.operator()<nn::GRUCell>(), seeded.operator()<torch::nn::GRUCell>());
  expect_all_close(seeded.operator()<nn::RNNCell>(), seeded.operator()<torch::nn::RNNCell>());
}

TEST(DropIn, AHookOnOneCellSeesEachStepAndLeavesTheOthersFused) {
  nn::LSTM lstm(torch::nn::LSTMOptions(3, 5).num_layers(2).bidirectional(true));
  const Tensor x = torch::randn({4, 2, 3});
  const Tensor expected = std::get<0>(lstm(x));
  Tensors states;
  Tensors gradients;
  Hookable& cell = find(*lstm, "l1_reverse.cell");
  cell.register_forward_hook([&](Call& call) { states.push_back(call.outputs[1]); });
  cell.register_full_backward_hook(
      [&](BackwardCall& call) { gradients.push_back(call.grad_outputs[0]); });
  lstm->set_fusion(Fusion::kRequired);
  lstm->layer(1, /*reverse=*/true).options.fusion = Fusion::kAuto;
  EXPECT_EQ(lstm->explain(x).reason, R"(in "l1_reverse", "cell" has hooks)");

  const Tensor y = std::get<0>(lstm(x));
  y.sum().backward();
  EXPECT_TRUE(is_close(y, expected));
  EXPECT_TRUE(is_close(torch::stack(states).flip(0), expected.slice(2, 5)));
  EXPECT_TRUE(is_close(torch::stack(gradients), torch::ones({4, 2, 5})));
}

TEST(DropIn, ItsOwnHooksRunOnPackedInputToo) {
  nn::GRU gru(3, 5);
  gru->set_fusion(Fusion::kRequired);
  gru->register_forward_hook(
      [](Call& call) { call.outputs[0] = torch::ones_like(call.outputs[0]); });
  const Tensor x = torch::randn({4, 2, 3});
  EXPECT_EQ(std::get<0>(gru(x)).sum().item<double>(), 40);
  const auto packed = packing::pack_padded_sequence(x, torch::tensor({4, 1}));
  EXPECT_EQ(std::get<0>(gru->forward_with_packed_input(packed)).data().sum().item<double>(), 25);
}

TEST(DropIn, TradesArchivesWithTheStockLayerAndClones) {
  const auto options = torch::nn::LSTMOptions(3, 5).num_layers(2);
  torch::nn::LSTM stock(options);
  torch::nn::LSTM other(options);
  nn::LSTM lstm(options);
  std::stringstream there;
  std::stringstream back;
  torch::save(stock, there);
  torch::load(lstm, there);
  torch::save(lstm, back);
  torch::load(other, back);
  const Tensor x = torch::randn({4, 2, 3});
  const Tensors expected = flat(stock(x));
  expect_all_close(flat(other(x)), expected);

  nn::LSTM copy(std::dynamic_pointer_cast<nn::LSTMImpl>(lstm->clone()));
  lstm->reset_parameters();
  EXPECT_FALSE(is_close(std::get<0>(lstm(x)), expected[0]));
  expect_all_close(flat(torch::nn::Sequential(copy)->forward<decltype(stock(x))>(x)), expected);
}

TEST(DropIn, StaysFusedWithAParametrizedWeight) {
  nn::LSTM lstm(3, 5);
  lstm->set_fusion(Fusion::kRequired);
  const Tensor x = torch::randn({4, 2, 3});
  const Tensors expected = flat(lstm(x));
  weight_norm(*lstm, "weight_hh_l0");
  const Tensors actual = flat(lstm(x));
  expect_all_close(actual, expected);
  actual[0].sum().backward();
  for (const Tensor& parameter : lstm->parameters()) EXPECT_TRUE(parameter.grad().defined());
}

TEST(DropIn, NamesWhatIsWrongWithItsArguments) {
  nn::GRU gru(torch::nn::GRUOptions(3, 5).num_layers(2).batch_first(true));
  const Tensor x = torch::randn({2, 4, 3});
  EXPECT_THAT([&] { gru(torch::randn({2, 4, 7})); }, fails_with("[batch, steps, 3]", "[2, 4, 7]"));
  EXPECT_THAT([&] { gru(x.to(torch::kDouble)); }, fails_with("dtype Float", "Double"));
  EXPECT_THAT([&] { gru(x, torch::zeros({1, 2, 5})); }, fails_with("directions = 2", "[1, 2, 5]"));
  EXPECT_THAT([&] { gru(x, torch::zeros({2, 4, 5})); }, fails_with("[2, 5]", "[4, 5]"));
  EXPECT_THAT([&] { gru(x[0], torch::zeros({2, 1, 5})); },
              fails_with("no batch axis", "[2, 1, 5]"));
  EXPECT_THAT([&] { gru(x, {}, {.resets = torch::zeros({4, 2})}); },
              fails_with("[2, 4]", "[4, 2]"));
  EXPECT_THAT([&] { gru->layer(0, true); }, fails_with("in reverse", "1 direction"));
  EXPECT_THAT([&] { gru->unregister_module("l1"); }, fails_with("fixed part"));
}

TEST(Stacked, EqualsItsLayersRunByHandOnEachRowAlone) {
  Stacked rnn([](int64_t in, int64_t hidden) { return cells::Star(in, hidden); },
              {.input_size = 3,
               .hidden_size = 5,
               .num_layers = 2,
               .bidirectional = true,
               .batch_first = true});
  rnn->set_fusion(Fusion::kRequired);
  const Tensor x = torch::randn({2, 6, 3});
  const State first{torch::randn({4, 2, 5})};
  const Tensor lengths = torch::tensor({4, 6});
  const auto [y, last] = rnn(x, first, {.lengths = lengths});
  for (int64_t row = 0; row < 2; ++row) {
    Tensor input = x[row].slice(0, 0, lengths[row].item<int64_t>()).unsqueeze(1);
    for (int64_t layer = 0; layer < 2; ++layer) {
      Tensors outputs;
      for (const bool reverse : {false, true}) {
        const int64_t index = (2 * layer) + (reverse ? 1 : 0);
        const auto [out, state] =
            plain_loop(rnn->layer(layer, reverse).cell(), reverse ? input.flip(0) : input,
                       {first[0][index][row].unsqueeze(0)});
        EXPECT_TRUE(is_close(last[0][index][row], state[0][0]));
        outputs.push_back(reverse ? out.flip(0) : out);
      }
      input = torch::cat(outputs, 2);
    }
    EXPECT_TRUE(is_close(y[row].slice(0, 0, input.size(0)), input.squeeze(1)));
  }
  Stacked copy(std::dynamic_pointer_cast<StackedImpl>(rnn->clone()));
  EXPECT_TRUE(std::get<0>(copy(x, first, {.lengths = lengths})).equal(y));
  EXPECT_THAT(c10::str(*rnn), HasSubstr("l1_reverse"));
}

// One layer's is not copied, unless a hook or autograd holds it too.
TEST(DropIn, TheLastStateIsTheCallersOwn) {
  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    for (const bool is_kept : {false, true}) {
      nn::RNN rnn(3, 5);
      rnn->set_fusion(fusion);
      Tensor kept;
      if (is_kept) {
        rnn->layer(0).register_forward_hook([&](Call& call) { kept = call.outputs[1].detach(); });
      }
      const Tensor x = torch::randn({4, 2, 3});
      const auto gradient = [&](const Tensor& last) {
        return torch::autograd::grad({last.sum()}, rnn->parameters())[0];
      };
      const Tensor expected = gradient(2 * std::get<1>(rnn(x)));
      auto [y, last] = rnn(x);
      EXPECT_TRUE(is_close(gradient(last.mul_(2)), expected));
      EXPECT_TRUE(is_close(last.detach_()[0], 2 * y[-1]));
      EXPECT_TRUE(!is_kept || kept.equal(y[-1]));
    }
  }
}

}  // namespace
}  // namespace tenter::testing
