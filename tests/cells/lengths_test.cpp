// Lengths mean the same fused, stepwise and hooked: the step always sees the whole batch.
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

enum class Path : uint8_t { kFused, kEmulatedGpu, kStepwise, kHooked };

class Lengths : public ::testing::TestWithParam<Path> {
 protected:
  Lengths() {
    torch::manual_seed(8);
    if (GetParam() == Path::kEmulatedGpu) emulation_.emplace();
  }

  static Recurrent make(const std::shared_ptr<LambdaCell>& cell, bool reverse = false) {
    if (GetParam() == Path::kHooked) cell->register_forward_hook([](Call&) {});
    Fusion fusion = GetParam() == Path::kStepwise ? Fusion::kOff : Fusion::kRequired;
    if (GetParam() == Path::kHooked) fusion = Fusion::kAuto;
    return {cell, {.fusion = fusion, .reverse = reverse}};
  }

  static Tensor column(const std::vector<float>& values, int64_t batch) {
    return torch::tensor(values).view({-1, batch, 1});
  }

 private:
  std::optional<Emulation> emulation_;
};

constexpr std::array kPathNames{"Fused", "EmulatedGpu", "Stepwise", "Hooked"};
INSTANTIATE_TEST_SUITE_P(EachPath, Lengths,
                         ::testing::Values(Path::kFused, Path::kEmulatedGpu, Path::kStepwise,
                                           Path::kHooked),
                         [](const auto& info) { return kPathNames[info.index]; });

TEST_P(Lengths, TheBatchKeepsItsSizeAndItsOrder) {
  const Tensor mask = torch::tensor({3.0, 5.0}).view({2, 1});
  Recurrent rnn = make(
      cell_of([&](const Tensor& x, const Tensor& s) { return Step{x / x.size(0) * mask, {s}}; }));
  const Tensor x = torch::ones({2, 2, 1});
  EXPECT_TRUE(std::get<0>(rnn(x, {}, {.lengths = torch::tensor({2, 1})}))
                  .equal(column({1.5, 2.5, 1.5, 0}, 2)));
  EXPECT_TRUE(std::get<0>(rnn(x, {}, {.lengths = torch::tensor({0, 2})}))
                  .equal(column({0, 2.5, 0, 2.5}, 2)));
  EXPECT_FALSE(std::get<0>(rnn(x, {}, {.lengths = torch::tensor({0, 0})})).any().item<bool>());
}

// The next state is sqrt(0) at the end of a row, where nothing depends on it.
TEST_P(Lengths, AGradientThatIsAbsentMeetsNoInfinity) {
  const Tensor w = torch::ones({1}, torch::requires_grad());
  Recurrent rnn = make(
      cell_of([&](const Tensor& x, const Tensor& s) { return Step{s + x, {(x * w).sqrt()}}; }));
  for (const bool create_graph : {false, true}) {
    const auto gradient = [&](const Tensor& x, const SequenceOptions& extra) {
      return torch::autograd::grad({std::get<0>(rnn(x, {}, extra)).sum()}, {w}, {}, {},
                                   create_graph)[0]
          .item<double>();
    };
    EXPECT_EQ(gradient(column({1, 0}, 1), {.lengths = torch::tensor({2})}), 0.5);
    EXPECT_EQ(gradient(column({1, 1, 0, 4, NAN, 0}, 2), {.lengths = torch::tensor({2, 3})}), 2);
    EXPECT_EQ(gradient(column({1, 0, 4, 0}, 1), {.resets = torch::tensor({{0}, {0}, {1}, {0}})}),
              1.5);
  }
}

TEST_P(Lengths, ARowOfLengthZeroMayHoldNanEverywhere) {
  for (const bool reverse : {false, true}) {
    const auto cell = std::make_shared<LambdaCell>(
        std::vector<int64_t>{2}, std::vector<std::vector<int64_t>>{{2, 2}, {2, 2}},
        [](const Tensor& x, const State& s, const LambdaCell::Parameters& p) {
          const Tensor h = (s.constant(0).log().mm(p[0]) + (x.log() + s[0]).mm(p[1])).tanh();
          return Step{h, {h}};
        });
    Recurrent rnn = make(cell, reverse);
    const Tensor x = torch::rand({3, 2, 2}) + 1;
    const Tensor constant = torch::rand({2, 2}) + 1;
    const Tensor state = torch::randn({2, 2});
    const auto gradients = [&](int64_t rows) {
      const Tensor y = std::get<0>(rnn(x.slice(1, -rows), {state.slice(0, -rows)},
                                       {.lengths = torch::tensor({0, 2}).slice(0, -rows),
                                        .constants = {constant.slice(0, -rows)}}));
      return torch::stack(torch::autograd::grad({y.sum()}, cell->p));
    };
    for (const Tensor& unused : {x.select(1, 0), x[2], constant[0], state[0]}) unused.fill_(NAN);
    const Tensor expected = gradients(1);
    ASSERT_TRUE(expected.isfinite().all().item<bool>());
    EXPECT_TRUE(is_close(gradients(2), expected));
  }
}

TEST_P(Lengths, AlsoInAMaskThatTheStepHasStored) {
  const Tensor w = torch::ones({1}, torch::requires_grad());
  const Tensor mask = column({1, NAN}, 2)[0];
  Recurrent rnn = make(cell_of(
      [&](const Tensor& x, const Tensor& s) { return Step{(x * w + mask).sigmoid(), {s}}; }));
  const Tensor y = std::get<0>(rnn(column({-1, 5}, 2), {}, {.lengths = torch::tensor({1, 0})}));
  EXPECT_EQ(torch::autograd::grad({y.sum()}, {w})[0].item<double>(), -0.25);
}

TEST_P(Lengths, WithoutAnyStepGradientsAreZero) {
  const Tensor w = torch::ones({1, 1}, torch::requires_grad());
  Recurrent rnn = make(
      cell_of([&](const Tensor& x, const Tensor& s) { return Step{(x.log() + s).mm(w), {s}}; }));
  for (const int64_t steps : {0, 2}) {
    const Tensor x = torch::full({steps, 3, 1}, NAN).requires_grad_();
    const Tensor lengths = steps == 0 ? Tensor() : torch::zeros({3}, torch::kLong);
    const auto found =
        torch::autograd::grad({std::get<0>(rnn(x, {}, {.lengths = lengths})).sum()}, {w, x});
    EXPECT_TRUE(found[0].equal(torch::zeros_like(w)));
    EXPECT_TRUE(found[1].equal(torch::zeros_like(x)));
  }
}

TEST(RunningRows, TellAHookWhichRowsOfTheWholeBatchCount) {
  for (const bool reverse : {false, true}) {
    const auto cell = std::make_shared<StarCell>(2, 3);
    std::vector<Tensor> masks;
    cell->x_k->register_forward_hook([&](Call& call) {
      EXPECT_EQ(call.inputs[0].size(0), 3);
      EXPECT_TRUE(call.inputs[0].isfinite().all().item<bool>());
      masks.insert(reverse ? masks.begin() : masks.end(), running_rows());
    });
    const Tensor lengths = torch::tensor({1, 0, 3});
    const Tensor valid = torch::arange(4).unsqueeze(1) < lengths;
    Recurrent rnn(cell, {.reverse = reverse});
    rnn(torch::randn({4, 3, 2}).masked_fill(~valid.unsqueeze(2), NAN), {}, {.lengths = lengths});
    EXPECT_TRUE(torch::stack(std::exchange(masks, {})).equal(valid.slice(0, 0, 3)));
    rnn(torch::randn({1, 3, 2}));
    EXPECT_TRUE(masks.at(0).equal(torch::ones({3}, torch::kBool)));
  }
  EXPECT_TRUE(running_rows().item<bool>());
}

TEST(RunningRows, LetAStepMixOnlyThose) {
  const Warnings warnings;
  const auto mean_of_running = [](const Tensor& x, const Tensor& s) {
    const Tensor running = running_rows().unsqueeze(1);
    return Step{(x * running).sum(0) / running.sum() + 0 * x, {s}};
  };
  const Tensor x = torch::tensor({1.0, 3.0, 5.0, 100.0}).view({2, 2, 1});
  const SequenceOptions ragged{.lengths = torch::tensor({2, 1})};
  EXPECT_TRUE(std::get<0>(Recurrent(cell_of(mean_of_running))(x, {}, ragged))
                  .flatten()
                  .equal(torch::tensor({2.0, 2.0, 5.0, 0.0})));

  Recurrent fused(cell_of([](const Tensor& x, const Tensor& s) {
                    return Step{x * running_rows().unsqueeze(1), {s}};
                  }),
                  {.fusion = Fusion::kRequired});
  EXPECT_EQ(fused->stream({.batch = 2, .features = 1}).output_features(), 1);
  EXPECT_TRUE(
      std::get<0>(fused(x, {}, ragged)).flatten().equal(torch::tensor({1.0, 3.0, 5.0, 0.0})));
}

}  // namespace
}  // namespace tenter::testing
