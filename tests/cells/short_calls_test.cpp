// Calls that leave little to share or to record: one row in two directions, and one step at a time.
#include <tenter/cells/star.h>
#include <torch/torch.h>

#include <set>

#include "tests/support/plain_loop.h"

namespace tenter::testing {
namespace {

using torch::Tensor;
using torch::autograd::Node;

class ShortCalls : public ::testing::Test {
 protected:
  void SetUp() override {
    torch::manual_seed(5);
#ifndef __SANITIZE_THREAD__  // It cannot follow OpenMP, and gives the kernels threads of its own.
    torch::set_num_threads(2);
#endif
  }
  void TearDown() override { torch::set_num_threads(threads_before_); }

  static Tensor leaf(at::IntArrayRef sizes) {
    return torch::randn(sizes, torch::kDouble).requires_grad_();
  }

  // The results, their gradients, and with `twice` the gradients of those.
  static Tensors outcome(torch::nn::Module& module, const Tensor& x, const auto& call, bool twice) {
    Tensors all;
    auto results = call();
    for_each_tensor(results, [&](Tensor& tensor) { all.push_back(tensor); });
    Tensors sources = module.parameters();
    sources.push_back(x);
    std::erase_if(sources, [](const Tensor& source) { return !source.requires_grad(); });
    for (int order = 0; order < (twice ? 2 : 1) && all[0].requires_grad(); ++order) {
      Tensor loss = torch::zeros({}, torch::kDouble);
      for (const Tensor& each : all) loss = loss + each.sin().sum();
      std::ranges::copy(torch::autograd::grad({loss}, sources, {}, true, twice && order == 0),
                        std::back_inserter(all));
    }
    return all;
  }

  static void expect_equals_stepwise(auto& layers, const Tensor& x, const auto& call,
                                     bool twice = false) {
    layers->set_fusion(Fusion::kRequired);
    const Tensors fused = outcome(*layers, x, call, twice);
    layers->set_fusion(Fusion::kOff);
    const Tensors stepwise = outcome(*layers, x, call, twice);
    layers->set_fusion(Fusion::kAuto);
    ASSERT_EQ(fused.size(), stepwise.size());
    for (size_t i = 0; i < fused.size(); ++i) EXPECT_TRUE(is_close(fused[i], stepwise[i])) << i;
  }

  static int64_t fused_nodes(const Tensor& result) {
    std::set<const Node*> seen;
    for (std::vector<const Node*> waiting{result.grad_fn().get()}; !waiting.empty();) {
      const Node* node = waiting.back();
      waiting.pop_back();
      if (node == nullptr || !seen.insert(node).second) continue;
      for (const auto& edge : node->next_edges()) waiting.push_back(edge.function.get());
    }
    return std::ranges::count_if(
        seen, [](const Node* node) { return node->name().find("Fused") != std::string::npos; });
  }

  static nn::LSTM two_way_lstm() {
    nn::LSTM lstm(torch::nn::LSTMOptions(5, 48).num_layers(2).bidirectional(true));
    lstm->to(torch::kDouble);
    return lstm;
  }

 private:
  int threads_before_ = torch::get_num_threads();
};

// 40 steps repay a thread for each direction, and 3 do not.
TEST_F(ShortCalls, BothDirectionsOfOneRowAreOneNode) {
  nn::LSTM lstm = two_way_lstm();
  for (const int64_t steps : {40, 3}) {
    const Tensor x = leaf({steps, 1, 5});
    const auto call = [&] { return lstm(x); };
    EXPECT_EQ(fused_nodes(std::get<0>(call())), 2);
    expect_equals_stepwise(lstm, x, call, /*twice=*/steps == 3);
    const c10::InferenceMode inference;
    EXPECT_TRUE(std::get<0>(call()).is_inference());
    expect_equals_stepwise(lstm, x, call);
  }
}

TEST_F(ShortCalls, DirectionsTakeOwnCellsLengthsResetsAndSegments) {
  Stacked star([](int64_t in, int64_t hidden) { return cells::Star(in, hidden); },
               {.input_size = 5, .hidden_size = 96, .bidirectional = true});
  star->to(torch::kDouble);
  star->layer(0, /*reverse=*/true).options.segment_steps = 7;
  const Tensor x = leaf({40, 1, 5});
  const SequenceOptions extra{.lengths = torch::tensor({31}), .resets = torch::rand({40, 1}) < 0.1};
  const auto call = [&] { return star->forward(x, {}, extra); };
  EXPECT_EQ(fused_nodes(std::get<0>(call())), 1);
  expect_equals_stepwise(star, x, call);

  for (const Tensor& weight : star->layer(0).parameters()) weight.requires_grad_(false);
  expect_equals_stepwise(star, x, call);
  const Tensor constant = x.detach();
  expect_equals_stepwise(star, constant, [&] { return star->forward(constant); });
}

TEST_F(ShortCalls, DirectionsSkipNoHook) {
  nn::LSTM lstm = two_way_lstm();
  const Tensor x = leaf({40, 1, 5});
  const Tensor expected = std::get<0>(lstm(x));
  for (const bool reverse : {false, true}) {
    RecurrentImpl& layer = lstm->layer(1, reverse);
    for (const auto& [module, expected_calls] :
         {std::pair<Hookable*, int>(&layer, 1), {&layer.cell(), 40}}) {
      int calls = 0;
      auto hook = module->register_forward_hook([&](Call& /*call*/) { ++calls; });
      EXPECT_TRUE(is_close(std::get<0>(lstm(x)), expected));
      EXPECT_EQ(calls, expected_calls);
      hook.remove();
    }
  }
}

// The stock cells' recordings are remembered. Each change here comes after a call without it.
TEST_F(ShortCalls, ARepeatedCallFollowsEveryChange) {
  nn::GRU gru(torch::nn::GRUOptions(6, 6));
  gru->to(torch::kDouble);
  Tensor x = leaf({2, 3, 6});
  const Tensor h = leaf({1, 3, 6});
  SequenceOptions extra;
  const auto call = [&] { return gru->forward(x, h, extra); };
  const Tensors weights = gru->parameters();
  const std::vector<std::function<void()>> changes{
      [] {},
      [&] { extra.resets = torch::ones({2, 3}, torch::kBool); },
      [&] { extra = {.lengths = torch::tensor({1, 2, 0})}; },
      [&] { weights[0].data().mul_(2); },
      [&] { weights[1].set_data(torch::randn({6, 18}, torch::kDouble).t()); },
      [&] { weights[2].requires_grad_(false); },
      [&] { weights[1].set_data(weights[0]); },
      [&] { weights[1].set_data(torch::randn({18, 6}, torch::kDouble)); },
      [&] { x = torch::randn({5, 3, 6}, torch::kDouble); },
      [&] {
        gru->layer(0).cell().register_forward_pre_hook(
            [](Call& step) { step.inputs[0] = step.inputs[0] * 3; }, {.traced = true});
      }};
  for (int number = 0; const auto& change : changes) {
    SCOPED_TRACE(number++);
    change();
    expect_equals_stepwise(gru, x, call);
    const torch::NoGradGuard no_grad;
    expect_equals_stepwise(gru, x, call);
  }
}

}  // namespace
}  // namespace tenter::testing
