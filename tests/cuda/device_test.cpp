// What only a real GPU can show. These tests are skipped without one.
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

class OnAGpu : public Kernels {};
INSTANTIATE_TEST_SUITE_P(Cuda, OnAGpu, on_each_schedule({torch::kCUDA}), name_of_placement);

TEST_P(OnAGpu, MatchesTheLoopAtTheBenchmarksWidthsOrTheMostThatFit) {
  for (const int64_t batch : {1, 100}) {
    const Tensor x = torch::randn({50, batch, batch == 1 ? 128 : 1}, torch::kCUDA);
    Recurrent rnn =
        batch == 1 ? widest<LstmCell>({128, 64, 32}, x) : widest<LstmCell>({256, 128, 64, 32}, x);
    expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
  }
}

TEST_P(OnAGpu, WaitsForTheCurrentStream) {
  const Tensor x = torch::randn({70, 4, 8}, torch::kCUDA);
  Recurrent rnn = widest<LstmCell>({32}, x);
  const Tensor expected = first_gradient(rnn, x);
  const Tensor late = torch::zeros_like(x);
  torch::cuda::synchronize();

  const c10::StreamGuard on_side(
      c10::impl::VirtualGuardImpl(torch::kCUDA).getStreamFromGlobalPool({torch::kCUDA, 0}));
  const Tensor large = torch::ones({4096, 4096}, torch::kCUDA);
  late.copy_(x + large.mm(large)[0][0] * 0);  // Kernels on another stream would read zeros.
  EXPECT_TRUE(first_gradient(rnn, late).equal(expected));
}

TEST_P(OnAGpu, RunsOnASecondDevice) {
  if (torch::cuda::device_count() < 2) GTEST_SKIP() << "one GPU";
  const Tensor x = torch::randn({9, 4, 8}, torch::Device(torch::kCUDA, 1));
  Recurrent rnn = widest<LstmCell>({32}, x);
  expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
}

// By default that is TF32, for which tenter calls cuBLAS itself.
TEST_P(OnAGpu, TheDropInLayersFollowTheSettingForRnns) {
  nn::GRU gru(16, 32);
  gru->set_schedule(schedule());
  const Tensor x = torch::randn({6, 8, 16});
  const Tensor exact = first_gradient(gru, x);
  gru->to(torch::kCUDA);
  const bool has_tf32 = cuda::open_gpu(0)->properties().capability >= 80;
  for (const Fusion fusion : {Fusion::kRequired, Fusion::kOff}) {
    gru->set_fusion(fusion);
    const auto error =
        ((first_gradient(gru, x.cuda()).cpu() - exact).norm() / exact.norm()).item<double>();
    EXPECT_LT(error, has_tf32 ? 4e-3 : 1e-5);
  }
}

}  // namespace
}  // namespace tenter::testing
