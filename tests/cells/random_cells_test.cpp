// Seeded random cells against the plain loop.
#include <torch/torch.h>

#include "tests/support/random_cell.h"

namespace tenter::testing {
namespace {

TEST(RandomCells, MatchThePlainLoop) {
  for (unsigned seed = 0; seed < random_cell_count(400) && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomCase drawn =
        draw_random_case(seed, seed % 4 == 0 ? torch::kFloat : torch::kDouble, 110);
    expect_fused_equals_plain_loop(drawn.cell, drawn.x, {}, drawn.comparison);
  }
}

TEST(RandomCells, MatchOnEveryInstructionSet) {
  for_each_instruction_set([] {
    for (unsigned seed = 0; seed < random_cell_count(400) / 8 && !HasFailure(); ++seed) {
      SCOPED_TRACE(seed);
      const RandomCase drawn = draw_random_case(seed, seed % 2 == 0 ? torch::kFloat : torch::kDouble, 110);
      expect_fused_equals_plain_loop(drawn.cell, drawn.x, {}, drawn.comparison);
    }
  });
}

// The rows cannot run alone, because these cells have parameters of the batch's height.
TEST(RandomCells, WithFullLengthsInReverseMatchTheFlippedLoop) {
  for (unsigned seed = 0; seed < random_cell_count(400) / 4 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomCase drawn = draw_random_case(seed, torch::kDouble, 110);
    const torch::Tensor x = drawn.x.requires_grad_();
    const State state = random_state(*drawn.cell, x);
    Recurrent rnn(drawn.cell, {.fusion = Fusion::kRequired, .reverse = true});
    const torch::Tensor y =
        std::get<0>(rnn(x, state, {.lengths = torch::full({x.size(1)}, x.size(0))}));
    const torch::Tensor expected = std::get<0>(plain_loop(*drawn.cell, x.flip(0), state)).flip(0);
    EXPECT_TRUE(is_close(y, expected, 1));
    const auto gradient = [&](const torch::Tensor& output) {
      return torch::autograd::grad({output.square().sum() + x.sum()}, {x})[0];
    };
    EXPECT_TRUE(is_close(gradient(y), gradient(expected), 1));
  }
}

}  // namespace
}  // namespace tenter::testing
