// Seeded random cells against the plain loop.
#include <torch/torch.h>

#include <thread>

#include "tests/support/random_cell.h"

namespace tenter::testing {
namespace {

torch::Dtype dtype_for(unsigned seed) { return seed % 4 == 0 ? torch::kFloat : torch::kDouble; }

TEST(RandomCells, MatchThePlainLoop) {
  for (unsigned seed = 0; seed < random_cell_count(400) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    expect_equals_masked_loop(draw_random_case(seed, dtype_for(seed), 110),
                              {.fusion = Fusion::kRequired});
  }
}

TEST(RandomCells, MatchItStepwiseToo) {
  for (unsigned seed = 0; seed < random_cell_count(400) / 4 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    expect_equals_masked_loop(draw_random_case(seed, torch::kDouble, 19), {.fusion = Fusion::kOff});
  }
}

TEST(RandomCells, MatchOnEveryInstructionSet) {
  for_each_instruction_set([] {
    for (unsigned seed = 0; seed < random_cell_count(400) / 8 && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      expect_equals_masked_loop(draw_random_case(seed, dtype_for(2 * seed), 110),
                                {.fusion = Fusion::kRequired});
    }
  });
}

TEST(RandomCells, GiveTheSameBitsOnThreadsThatMeetThemAtOnce) {
  for (unsigned seed = 1000; seed < 1000 + (random_cell_count(400) / 20); ++seed) {
    const RandomCase drawn = draw_random_case(seed, torch::kFloat, 110);
    Recurrent rnn(drawn.cell, {.fusion = Fusion::kRequired, .reverse = drawn.reverse});
    // These keep the parameters' own autograd nodes alive. LibTorch would else make and free them
    // on any thread, ordered by atomics that ThreadSanitizer does not see.
    std::vector<torch::Tensor> views = rnn->parameters();
    for (torch::Tensor& view : views) view = view.alias();
    std::array<torch::Tensor, 3> results;
    const auto train = [&](torch::Tensor& result) {
      const torch::Tensor x = drawn.x.detach().requires_grad_();
      const torch::Tensor y = std::get<0>(rnn(x, {}, drawn.extra));
      result = torch::cat({y, torch::autograd::grad({y.sum() + x.sum()}, {x})[0]}, 2).detach();
    };
    {
      std::vector<std::jthread> threads;
      threads.reserve(results.size());
      for (torch::Tensor& result : results) threads.emplace_back(train, std::ref(result));
    }
    EXPECT_TRUE(results[0].equal(results[1]) && results[0].equal(results[2])) << seed;
  }
}

}  // namespace
}  // namespace tenter::testing
