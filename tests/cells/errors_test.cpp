#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/modules.h"

namespace tenter::testing {
namespace {

class Errors : public ::testing::TestWithParam<Fusion> {
 protected:
  auto calling(const Tensor& input, const State& state = {}) {
    return [this, input, state] { rnn(input, state); };
  }

  Recurrent rnn{std::make_shared<StarCell>(3, 4), {.fusion = GetParam()}};
  Tensor x = torch::randn({5, 2, 3});
};

INSTANTIATE_TEST_SUITE_P(FusedOrNot, Errors, ::testing::Values(Fusion::kAuto, Fusion::kOff),
                         [](const auto& info) { return info.index == 0 ? "Fused" : "Stepwise"; });

TEST_P(Errors, WrongInput) {
  EXPECT_THAT(calling(x[0]), fails_with("[steps, batch, features]", "got [2, 3]"));
  EXPECT_THAT(calling(Tensor()), fails_with("undefined"));
  EXPECT_THAT(calling(x.to(torch::kDouble)),
              fails_with("expected input of dtype Float", "got Double"));
  EXPECT_THAT(calling(x.to(torch::kLong)), fails_with("Long", "Float"));
  EXPECT_THAT(calling(x.to(torch::kMeta)), fails_with("expected input on cpu", "got meta"));
}

TEST_P(Errors, WrongWidth) {
  const char* mismatch =
      GetParam() == Fusion::kAuto ? "expected 3 features for a product, but got 7" : "2x7 and 3x4";
  EXPECT_THAT(calling(torch::randn({5, 2, 7})), fails_with("StarCell", mismatch, "[5, 2, 7]"));
}

TEST_P(Errors, WrongState) {
  const Tensor h = torch::zeros({2, 4});
  EXPECT_THAT(calling(x, {h, h}), fails_with("to have 1 tensor", "got 2"));
  EXPECT_THAT(calling(x, {h.t()}), fails_with("[2, 4]", "got [4, 2]"));
  EXPECT_THAT(calling(x, {h.unsqueeze(0)}), fails_with("[2, 4]", "got [1, 2, 4]"));
  EXPECT_THAT(calling(x, {Tensor()}), fails_with("undefined"));
  EXPECT_THAT(calling(x, {h.to(torch::kDouble)}), fails_with("dtype Float", "got Double"));
  EXPECT_THAT(calling(x, {h.to(torch::kMeta)}), fails_with("on cpu", "got meta"));
}

TEST_P(Errors, WrongSequenceOptions) {
  const auto with = [&](const SequenceOptions& extra) {
    return [this, extra] { rnn(x, {}, extra); };
  };
  EXPECT_THAT(with({.lengths = torch::tensor({1, 2, 3})}), fails_with("2 rows", "[3]"));
  EXPECT_THAT(with({.lengths = torch::tensor({1.0, 2.0})}), fails_with("integer", "Float"));
  EXPECT_THAT(with({.lengths = torch::tensor({6, 2})}), fails_with("5 steps", "got 6"));
  EXPECT_THAT(with({.lengths = torch::tensor({-1, 2})}), fails_with("from 0", "got -1"));
  EXPECT_THAT(with({.resets = torch::zeros({2, 5})}), fails_with("[5, 2]", "got [2, 5]"));
  EXPECT_THAT(with({.constants = {torch::zeros({4})}}), fails_with("2 rows", "[4]", "expand()"));
  rnn = Recurrent(std::make_shared<MaskedLstmCell>(3, 4), {.fusion = GetParam()});
  EXPECT_THAT(with({}), fails_with("state.constant(0)", "0 constant(s)"));
}

TEST_P(Errors, AFaultyStep) {
  rnn = Recurrent(cell_around(3, [](const Tensor& z) { return z.slice(1, 1); }),
                  {.fusion = GetParam()});
  EXPECT_THAT(calling(x), fails_with("that step() returns", "[2, 3]", "got [2, 2]"));
  rnn = Recurrent(cell_around(3, [](const Tensor& z) { return State{z}[1]; }),
                  {.fusion = GetParam()});
  EXPECT_THAT(calling(x), fails_with("state[1]", "has 1 tensor"));
  EXPECT_THAT([] { StarCell(3, -1); }, fails_with("positive state widths", "[-1]"));
}

struct Counting : StarCell {
  Counting() : StarCell(3, 4) {}
  int calls = 0;

  Step step(const Tensor& x, const State& state) override {
    ++calls;
    return StarCell::step(x, state);
  }
};

struct CountingLayer : torch::nn::Module {
  int calls = 0;  // Lies in the base's tail padding.
  Tensor forward(const Tensor& z) { return z * (++calls > 3 ? 2 : 1); }
};

class SideEffects : public ::testing::Test {
 protected:
  Tensor x = torch::randn({5, 2, 3});
};

TEST_F(SideEffects, AMemberCounterIsAnErrorWhoseRemedyWorks) {
  const auto cell = std::make_shared<Counting>();
  Recurrent rnn(cell);
  EXPECT_THAT([&] { rnn(x); }, fails_with("changes a member of \"cell\"", "Fusion::kOff"));
  cell->h_k->register_forward_hook([](Call&) {});
  EXPECT_THAT([&] { rnn(x); }, fails_with("changes a member"));
  cell->calls = 0;
  rnn->options.fusion = Fusion::kOff;
  rnn(x);
  EXPECT_EQ(cell->calls, 5);
}

TEST_F(SideEffects, ACounterInALayer) {
  Hooked<CountingLayer> layer;
  const auto cell = cell_around(3, [&](const Tensor& z) { return layer(z); });
  cell->register_module("layer", layer);
  EXPECT_THAT([&] { Recurrent{cell}(x); }, fails_with("changes a member of \"cell.layer\""));
}

TEST_F(SideEffects, ACounterOutsideTheCell) {
  int calls = 0;
  Recurrent as_scalar(cell_around(3, [&](const Tensor& z) { return z / ++calls; }));
  Recurrent as_tensor(
      cell_around(3, [&](const Tensor& z) { return z / torch::full({3}, ++calls); }));
  EXPECT_THAT([&] { as_scalar(x); }, fails_with("called again", "Fusion::kOff"));
  EXPECT_THAT([&] { as_tensor(x); }, fails_with("called again", "Fusion::kOff"));
}

TEST_F(SideEffects, AKeptTensor) {
  std::vector<Tensor> kept;
  Recurrent rnn(cell_around(3, [&](const Tensor& z) { return kept.emplace_back(z.detach()) + z; }));
  EXPECT_THAT([&] { rnn(x); }, fails_with("keeps one of its tensors", "hook"));
  EXPECT_THAT([&] { kept[0].sum(); }, fails_with("recording", "has no data"));
}

}  // namespace
}  // namespace tenter::testing
