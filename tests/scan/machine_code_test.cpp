// Calls whose shapes take the CPU's special ways: loops in machine code, rows in parts, variants of
// one step, and products with unpacked weights. tests/kernels/ has random graphs for those.
#include <torch/torch.h>

#include "tests/support/plain_loop.h"
#include "tests/support/scan_loop.h"

namespace tenter::testing {
namespace {

using torch::Tensor;

class MachineCodeScans : public ::testing::TestWithParam<torch::Dtype> {
 protected:
  void SetUp() override { torch::manual_seed(18); }
  void TearDown() override { torch::set_num_threads(threads_before_); }

  static Tensor leaf(at::IntArrayRef sizes) {
    return torch::randn(sizes, GetParam()).requires_grad_();
  }

  static void expect_equals_loop(const ScanCase& scanned) {
    ASSERT_EQ(scanned.options.fusion, Fusion::kRequired);
    EXPECT_TRUE(scan_equals_loop(scanned));
  }

  // It sums along each axis of its [heads, keys, values], forward or backward.
  static ScanCase gated_attention(int64_t steps, int64_t batch, std::array<int64_t, 3> sizes) {
    const auto [heads, keys, values] = sizes;
    const Tensor decay = leaf({heads, keys, 1});
    const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensor memory = decay.sigmoid() * state[0] + x[0].unsqueeze(3) * x[1].unsqueeze(2);
      return {{memory}, {(memory * x[2].unsqueeze(1).unsqueeze(1)).sum(3), memory.sum(2)}};
    };
    return {step,
            {leaf({batch, heads, keys, values})},
            {leaf({steps, batch, heads, keys}), leaf({steps, batch, heads, values}),
             leaf({steps, batch, values})},
            {decay}};
  }

 private:
  int threads_before_ = torch::get_num_threads();
};

TEST_P(MachineCodeScans, TakesMatrixStatesOfAnySize) {
  for (const auto& sizes :
       {std::array<int64_t, 3>{2, 16, 32}, {3, 12, 40}, {1, 33, 20}, {2, 5, 7}}) {
    SCOPED_TRACE(at::IntArrayRef(sizes));
    ScanCase scanned = gated_attention(5, 3, sizes);
    for_each_instruction_set([&] { expect_equals_loop(scanned); });
    scanned.options.reverse = true;
    scanned.options.lengths = torch::tensor({2, 5, 0});
    scanned.options.segment_steps = 2;
    expect_equals_loop(scanned);
  }
}

TEST_P(MachineCodeScans, TakesAWideStateThatEndsInPartOfAVector) {
  const Tensor bias = leaf({2053});
  const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor h = (x[0] + bias).sigmoid() * state[0] + state[1].tanh();
    return {{h, state[0]}, {h * x[1]}};
  };
  expect_equals_loop(
      {step, {leaf({2, 2053}), leaf({2, 2053})}, {leaf({4, 2, 2053}), leaf({4, 2, 1})}, {bias}});
}

// The gradient of the third input is a sum of each part's term.
TEST_P(MachineCodeScans, SharesOneRowBetweenThreads) {
  for (const int threads : {2, 3}) {
    torch::set_num_threads(threads);
    expect_equals_loop(gated_attention(80, 1, {6, 16, 16}));
  }
}

TEST_P(MachineCodeScans, CutsAStateThatOutgrowsTheCache) {
  torch::set_num_threads(2);
  ScanCase scanned = gated_attention(3, 2, {12, 72, 96});
  scanned.options.lengths = torch::tensor({2, 3});
  expect_equals_loop(scanned);
}

// Backward then takes each segment there and back for one part of one row at a time.
TEST_P(MachineCodeScans, RecomputesWideStatesRowByRow) {
  for (const auto& [threads, batch, sizes] : {std::tuple(1, 3, std::array<int64_t, 3>{2, 16, 20}),
                                              {2, 5, {3, 24, 33}},
                                              {3, 2, {12, 72, 96}}}) {
    torch::set_num_threads(threads);
    for (const bool reverse : {false, true}) {
      ScanCase scanned = gated_attention(7, batch, sizes);
      scanned.options.segment_steps = 3;
      scanned.options.reverse = reverse;
      if (reverse) scanned.options.resets = torch::rand({7, batch}) < 0.3;
      expect_equals_loop(scanned);
    }
  }
}

// There are more of these than a step keeps programs for, and the first come again.
TEST_P(MachineCodeScans, FollowsExponentsAndStridesThatChangeBetweenCalls) {
  for (const double exponent : {2., 3., .5, 1.7, -1., 1., -.5, 0., -2., 4., 2., 3.}) {
    SCOPED_TRACE(exponent);
    const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensor h = (state[0].sigmoid() + 0.5).pow(exponent) * x[0];
      return {{h}, {h}};
    };
    const Tensor expanded = torch::randn({3, 2, 1}, GetParam()).expand({3, 2, 11});
    for (const Tensor& x : {leaf({3, 2, 11}), leaf({11, 3, 2}).permute({1, 2, 0}), expanded})
      expect_equals_loop({step, {leaf({2, 11})}, {x}});
  }
}

TEST_P(MachineCodeScans, TakesOneStepACall) {
  for (const int64_t width : {3, 24, 67}) {
    const Tensor from_input = leaf({2 * width, 5});
    const Tensor from_state = leaf({width, 2 * width});
    const Tensor bias = leaf({2 * width});
    const auto step = [&](const Tensors& state, const Tensors& x) -> Scanned {
      const Tensors gates =
          (torch::linear(x[0], from_input, bias) + state[0].mm(from_state)).mul(0.2).chunk(2, 1);
      const Tensor h = torch::lerp(state[0], gates[0].tanh(), gates[1].sigmoid());
      return {{h}, {h}};
    };
    // From 7 rows on, the weights are packed.
    for (const int64_t batch : {1, 3, 6, 7}) {
      SCOPED_TRACE(c10::str(batch, " rows of ", width));
      expect_equals_loop(
          {step, {leaf({batch, width})}, {leaf({1, batch, 5})}, {from_input, from_state, bias}});
    }
  }
}

TEST_P(MachineCodeScans, KeepsTheSumsOfExpandedNumbersApart) {
  const auto step = [](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor sums = state[0].unsqueeze(2).expand({-1, -1, 16}).sum(2);
    return {{x[0].tanh()}, {(sums * sums).unsqueeze(2).expand({-1, -1, 16})}};
  };
  expect_equals_loop({step, {leaf({2, 4})}, {leaf({3, 2, 4})}});
}

INSTANTIATE_TEST_SUITE_P(Dtypes, MachineCodeScans,
                         ::testing::Values(torch::kFloat, torch::kDouble));

}  // namespace
}  // namespace tenter::testing
