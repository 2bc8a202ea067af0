// Training that saves the state only every so many steps.
#include <torch/torch.h>

#include "tests/support/cells.h"
#include "tests/support/peak_memory.h"
#include "tests/support/plain_loop.h"
#include "tests/support/scan_loop.h"

namespace tenter::testing {
namespace {

Scanned linear_attention(const Tensors& state, const Tensors& x) {
  const Tensor m = 0.99 * state[0] + x[1].unsqueeze(3) * x[2].unsqueeze(2);
  return {{m}, {(x[0].unsqueeze(3) * m).sum(2)}};
}

TEST(Segments, LinearAttentionTrainsInAFifthOfTheMemoryOfItsStates) {
  const size_t peak = peak_tensor_bytes([] {
    Tensors x;
    for (int i = 0; i < 3; ++i)
      x.push_back(torch::full({4096, 2, 16, 64}, 0.1, torch::requires_grad()));
    const Tensor y =
        scan(linear_attention, {torch::zeros({2, 16, 64, 64})}, x, {.fusion = Fusion::kRequired})
            .outputs[0];
    y.backward(torch::ones_like(y));
    // At the last step, m is 0.01 / (1 - 0.99) everywhere.
    EXPECT_NEAR(x[0].grad()[-1].mean().item<float>(), 64, 0.01);
  });
  EXPECT_LT(peak, 400'000'000);
}

// Lengths rule out the round trip, which keeps the states of one row at a time.
TEST(Segments, WithoutWeightsNeverHoldTheStatesOfAllRows) {
  constexpr int64_t kSteps = 64;
  constexpr int64_t kRows = 4;
  constexpr int32_t kSegmentSteps = 32;
  const Tensor first = torch::zeros({kRows, 1, 64, 64});
  const Tensor x = (torch::randn({kSteps, kRows, 1, 64}) / 8).requires_grad_();
  Tensors gradients;
  const auto peak = [&](const Tensor& lengths) {
    return peak_tensor_bytes([&] {
      const Scanned scanned =
          scan(linear_attention, {first}, {x, x, x},
               {.fusion = Fusion::kRequired, .lengths = lengths, .segment_steps = kSegmentSteps});
      gradients.push_back(torch::autograd::grad({scanned.outputs[0].sum()}, {x})[0]);
    });
  };
  const size_t segment_bytes = kSegmentSteps * first.nbytes();
  EXPECT_LT(peak({}), segment_bytes);
  EXPECT_GT(peak(torch::tensor({kSteps, kSteps, kSteps, kSteps - 1})), segment_bytes);
  EXPECT_TRUE(is_close(gradients[0].select(1, 0), gradients[1].select(1, 0)));
}

TEST(Segments, BoundTheMemoryOfAnyCell) {
  const auto peak = [](int32_t segment_steps) {
    Recurrent rnn(std::make_shared<LstmCell>(2, 64),
                  {.fusion = Fusion::kRequired, .segment_steps = segment_steps});
    const Tensor x = torch::randn({900, 4, 2});
    return peak_tensor_bytes([&] { std::get<0>(rnn(x)).sum().backward(); });
  };
  EXPECT_LT(peak(30), peak(0) / 4);
}

TEST(Segments, ChangeNeitherTheDrawsNorTheGradients) {
  torch::manual_seed(15);
  const Tensor w = torch::randn({5, 5}, torch::kDouble).requires_grad_();
  const Tensor x = torch::randn({7, 3, 5}, torch::kDouble).requires_grad_();
  const Tensor fresh = torch::randn({5}, torch::kDouble).requires_grad_();
  const auto step = [&](const Tensors& state, const Tensors& in) -> Scanned {
    const Tensor h =
        (torch::dropout(state[0], 0.4, true).mm(w) + in[0] * torch::randn_like(in[0])).tanh();
    return {{h}, {h.softmax(1).multinomial(1) * h}};
  };
  for (const bool reverse : {false, true}) {
    for (const Tensor& lengths : {Tensor(), torch::tensor({7, 0, 4})}) {
      const Tensor resets = torch::rand({7, 3}).lt(0.3);
      const auto train = [&](int32_t segment_steps) {
        torch::manual_seed(1);
        const auto [last, ys] = scan(step, {x[0]}, {x},
                                     {.fusion = Fusion::kRequired,
                                      .reverse = reverse,
                                      .lengths = lengths,
                                      .resets = resets,
                                      .reset_to = {fresh},
                                      .segment_steps = segment_steps});
        Tensors found =
            torch::autograd::grad({ys[0].square().sum() + last[0].sum()}, {w, x, fresh});
        found.push_back(ys[0]);
        return found;
      };
      const Tensors expected = train(0);
      for (const int32_t segment_steps : {1, 3, 7}) {
        for (size_t i = 0; const Tensor& actual : train(segment_steps))
          EXPECT_TRUE(is_close(actual, expected[i++]));
      }
    }
  }
}

}  // namespace
}  // namespace tenter::testing
