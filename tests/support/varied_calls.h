// Calls of one layer that differ in all that hooks could meet: lengths, resets, direction,
// segments, and which tensors have gradients.
#pragma once

#include <tenter/recurrent.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/types.h>
#include <torch/utils.h>

#include <random>

#include "tests/support/plain_loop.h"

namespace tenter::testing {

struct VariedCall {
  static constexpr int64_t kFeatures = 3;

  // Sets the layer's direction and segments. Its tensors are float64.
  VariedCall(Recurrent& rnn, unsigned seed) : dice(seed) {
    torch::manual_seed(seed);
    const int64_t steps = 1 + (dice() % 5);
    const int64_t batch = 1 + (dice() % 4);
    rnn->options.reverse = flip();
    rnn->options.segment_steps = flip() ? 2 : 0;
    x = torch::randn({steps, batch, kFeatures}, torch::kDouble)
            .to(rnn->parameters()[0].device())
            .requires_grad_(flip());
    if (flip()) state = random_state(rnn->cell(), x);
    for (const torch::Tensor& first : state) first.requires_grad_();
    if (flip()) {
      extra.lengths = torch::randint(steps + 1, {batch});
      extra.lengths[0].clamp_min_(1);
    }
    if (dice() % 4 == 0) extra.resets = torch::rand({steps, batch}) < 0.3;
    uses_output = dice() % 4 != 0;
    uses_state = !uses_output || flip();
    keeps_graph = dice() % 4 == 0;
  }

  // The results, and then the gradients of the input, the state, the parameters and `captured`.
  std::vector<torch::Tensor> run(Recurrent& rnn, std::vector<torch::Tensor> captured = {}) const {
    const auto [y, last] = rnn(x, state, extra);
    torch::Tensor loss = uses_output ? y.sin().sum() : y.new_zeros({});
    if (uses_state) loss = loss + last[0].cos().sum();
    std::ranges::copy(rnn->parameters(), std::back_inserter(captured));
    std::ranges::copy(state, std::back_inserter(captured));
    if (x.requires_grad()) captured.push_back(x);
    std::vector<torch::Tensor> all = torch::autograd::grad({loss}, captured, {}, keeps_graph,
                                                           keeps_graph, /*allow_unused=*/true);
    for (size_t i = 0; i < all.size(); ++i) {
      if (!all[i].defined()) all[i] = torch::zeros_like(captured[i]);
    }
    all.insert(all.begin(), last.begin(), last.end());
    all.insert(all.begin(), y);
    return all;
  }

  bool flip() { return dice() % 2 == 0; }

  std::mt19937 dice;
  torch::Tensor x;
  State state;
  SequenceOptions extra;
  bool uses_output, uses_state, keeps_graph;
};

inline ::testing::AssertionResult all_close(const std::vector<torch::Tensor>& actual,
                                            const std::vector<torch::Tensor>& expected) {
  if (actual.size() != expected.size())
    return ::testing::AssertionFailure() << actual.size() << " tensors for " << expected.size();
  for (size_t i = 0; i < actual.size(); ++i) {
    if (actual[i].defined() != expected[i].defined())
      return ::testing::AssertionFailure() << "tensor " << i << " is defined on one side only";
    if (!actual[i].defined() ||
        (actual[i].dtype() == expected[i].dtype() && actual[i].equal(expected[i])))
      continue;
    if (::testing::AssertionResult close = is_close(actual[i], expected[i], /*scale=*/1); !close)
      return close << " in tensor " << i;
  }
  return ::testing::AssertionSuccess();
}

}  // namespace tenter::testing
