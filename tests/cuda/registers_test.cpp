// The loops that keep the state in registers, against the plain loop: which steps get them, and
// every way in which their threads share a row.
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/shaped_steps.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

class RegisterLoops : public Kernels {
 protected:
  // Every pass has to have `marker` in its source.
  static void check_scan(ScanCase scanned, const std::string& marker) {
    scanned.options.fusion = Fusion::kRequired;
    scanned.options.schedule = schedule();
    EXPECT_TRUE(all_loops_have(
        explain(scanned.step, scanned.state, scanned.inputs, scanned.options), marker));
    EXPECT_TRUE(scan_equals_loop(scanned));
  }
};

class Channels : public RegisterLoops {};
INSTANTIATE_TEST_SUITE_P(Cuda, Channels,
                         ::testing::Combine(::testing::Values(torch::kCPU, torch::kCUDA),
                                            ::testing::Values(Schedule::kResident)),
                         name_of_placement);

// With these sizes, sums over the channels take several warps.
TEST_P(Channels, MambaBackwardsWithLengthsAndSegments) {
  ScanCase scanned = trained(mamba_scan({11, 3, 40}, tensors_of(torch::kDouble)));
  scanned.options.reverse = true;
  scanned.options.lengths = torch::tensor({11, 0, 6});
  scanned.options.segment_steps = 6;
  check_scan(scanned, kChannels);
}

TEST_P(Channels, MlstmWithResets) {
  ScanCase scanned = trained(mlstm_scan({6, 2, 2}, tensors_of(torch::kFloat)));
  scanned.options.resets = random({6, 2}) > 0.8;
  check_scan(scanned, kChannels);
}

TEST_P(Channels, SpikesAndSixteenBits) {
  check_scan(trained(lif_scan({13, 3, 37}, tensors_of(torch::kFloat))), kChannels);
  check_scan(trained(mamba_scan({3, 2, 6}, tensors_of(torch::kHalf))), kChannels);
}

TEST_P(Channels, ARotationAndAStabiliser) {
  const ModelSizes sizes{.steps = 5, .batch = 2, .width = 8, .heads = 2, .inner = 4};
  for (const char* name : {"Retention", "MLSTM"}) {
    SCOPED_TRACE(name);
    check_scan(published(name, sizes, tensors_of(torch::kDouble)), kChannels);
  }
}

// Each channel has a window of its last three outputs.
TEST_P(Channels, AFilterThatShiftsItsState) {
  const Tensor taps = (random({7, 3}) * 0.3).requires_grad_();
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor y = x[0] + (state[0] * taps).sum(2);
    return {{torch::cat({y.unsqueeze(2), state[0].slice(2, 0, 2)}, 2)}, {y}};
  };
  check_scan(
      {step, {random({2, 7, 3}).requires_grad_()}, {random({6, 2, 7}).requires_grad_()}, {taps}},
      kChannels);
}

// The sum over the keys leads to the next state.
TEST_P(Channels, TheDeltaRule) {
  const auto step = [](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor key = 0.3 * x[0].unsqueeze(3);
    const Tensor surprise = (x[1] - (key * state[0]).sum(2)).tanh();
    const Tensor memory = state[0] + key * surprise.unsqueeze(2);
    return {{memory}, {(x[2].unsqueeze(3) * memory).sum(2), surprise}};
  };
  const auto leaf = [](at::IntArrayRef sizes) { return random(sizes).requires_grad_(); };
  ScanCase scanned{
      step, {leaf({3, 2, 12, 6})}, {leaf({5, 3, 2, 12}), leaf({5, 3, 2, 6}), leaf({5, 3, 2, 12})}};
  scanned.options.lengths = torch::tensor({5, 2, 0});
  check_scan(scanned, kChannels);
}

// Each block has its own copy of the scale, which one of them writes over at the end of a chunk.
TEST_P(Channels, AStateThatAllBlocksReadInSeveralChunks) {
  if (emulation) emulation.emplace(kSmallHopper, /*chunk_bytes=*/20'000);
  const Tensor table = random({9, 200}).requires_grad_();
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor scale = (0.5 * state[1] + x[0]).tanh();
    const Tensor h = scale.detach() * state[0] + torch::embedding(table, x[1]);
    return {{h, scale}, {h.amax(1), h}};
  };
  check_scan(
      {step,
       {random({2, 200}).requires_grad_(), random({2, 1}).requires_grad_()},
       {random({9, 2, 1}).requires_grad_(), torch::randint(9, {9, 2}, tensors_of(at::kLong))},
       {table}},
      kChannels);
}

class Units : public RegisterLoops {};
INSTANTIATE_TEST_SUITE_P(Cuda, Units,
                         ::testing::Combine(::testing::Values(torch::kCPU, torch::kCUDA),
                                            ::testing::Values(Schedule::kResident,
                                                              Schedule::kGrid)),
                         name_of_placement);

// Two products in a row and two side by side, totals of a row, and a state of one number.
TEST_P(Units, SeveralExchangesAStepWithLengths) {
  const Tensor w = (random({3, 11, 11}) * 0.4).requires_grad_();
  const auto step = [=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor gated = state[0] * (x[0] + state[0].mm(w[0])).sigmoid();
    const Tensor scores = gated.mm(w[1]) + gated.tanh().mm(w[2]) - 9;
    const Tensor top = scores.amax(1, /*keepdim=*/true);
    const Tensor h = (scores - top + state[1]).softmax(1);
    return {{h, 0.5 * state[1] + top.sin()}, {h, gated.sum(1)}};
  };
  ScanCase scanned{step,
                   {random({5, 11}).requires_grad_(), random({5, 1}).requires_grad_()},
                   {random({4, 5, 11}).requires_grad_()},
                   {w}};
  scanned.options.lengths = torch::tensor({4, 0, 2, 1, 4});
  check_scan(scanned, kUnits);
}

TEST(CudaUnits, ClustersOfEachSizeAndSeveralWaves) {
  for (const auto& [cluster, hidden] : {std::pair(2, 99), {4, 153}, {8, 177}}) {
    SCOPED_TRACE(cluster);
    const Emulation emulation(
        {.capability = 90, .multiprocessors = cluster, .shared_bytes = 72 << 10});
    emulation->checks_kernels = false;
    const Tensor x = torch::randn({5, 5, 2});
    Recurrent rnn = scheduled(std::make_shared<LstmCell>(2, hidden), Schedule::kResident, x);
    ASSERT_TRUE(all_loops_have(rnn->explain(x), "ClusterTeam"));
    expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
    EXPECT_EQ(emulation->loop_launches.back().cluster, cluster);
    EXPECT_EQ(emulation->loop_launches.back().blocks, 2 * cluster);
  }
}

TEST(CudaUnits, TotalsOfARowInACluster) {
  const Emulation emulation({.capability = 90, .multiprocessors = 4, .shared_bytes = 160 << 10});
  emulation->checks_kernels = false;
  const Tensor x = torch::randn({3, 3, 2}, torch::kDouble);
  Recurrent rnn = scheduled(std::make_shared<LayerNormLstmCell>(2, 75), Schedule::kResident, x);
  ASSERT_THAT(rnn->explain(x).code, ::testing::HasSubstr("ClusterTeam"));
  expect_equals_rows_alone(rnn, x, {.lengths = torch::tensor({3, 1, 2})});
}

TEST(CudaUnits, TheGridTakesALargeBatchInSeveralTeamsAndLaunches) {
  const Emulation emulation(
      {.capability = 80, .multiprocessors = 4, .shared_bytes = 40 << 10, .cooperative = true});
  emulation->checks_kernels = false;
  const Tensor x = torch::randn({3, 75, 2});
  Recurrent rnn = scheduled(std::make_shared<GruCell>(2, 50), Schedule::kGrid, x);
  ASSERT_TRUE(all_loops_have(rnn->explain(x), "GridUnitTeam"));
  expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
  emulation->loop_launches.clear();
  rnn(x);
  EXPECT_THAT(emulation->loop_launches,
              ::testing::AllOf(::testing::SizeIs(2),
                               ::testing::Each(::testing::Field(&cuda::LaunchShape::blocks, 4))));
}

TEST(CudaUnits, AnLstmOf128UnitsStaysInOneBlockOf99KiB) {
  const Emulation emulation(kRtx4090);
  emulation->checks_kernels = false;
  const Tensor x = torch::randn({3, 2, 4}, torch::kHalf);
  const SequenceOptions ragged{.lengths = torch::tensor({3, 2})};
  Recurrent rnn = scheduled(std::make_shared<LstmCell>(4, 128), Schedule::kAuto, x);
  ASSERT_TRUE(all_loops_have(rnn->explain(x, {}, ragged), "BlockTeam"));
  const auto gradient = [&](const Tensor& input) {
    return torch::autograd::grad({std::get<0>(rnn(input, {}, ragged)).sum()}, rnn->parameters())[0];
  };
  const Tensor fused = gradient(x);
  rnn->options.fusion = Fusion::kOff;
  rnn->to(torch::kDouble);
  const Tensor exact = gradient(x.to(torch::kDouble));
  EXPECT_LE((fused - exact).norm().item<double>(), 0x1p-8 * exact.norm().item<double>());
}

}  // namespace
}  // namespace tenter::testing
