// What only a real GPU can show. These tests are skipped without one.
#include <c10/core/StreamGuard.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/torch.h>

#ifdef TENTER_LIBTORCH_HAS_CUDA
#include <ATen/cuda/CUDAGraph.h>
#endif

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

class CudaGpu : public ::testing::TestWithParam<Schedule> {
 protected:
  void SetUp() override {
    if (!torch::cuda::is_available()) GTEST_SKIP() << "no GPU";
    torch::manual_seed(5);
  }

  static Recurrent lstm(const Tensor& x, int64_t hidden = 64) {
    return scheduled(std::make_shared<LstmCell>(x.size(2), hidden), GetParam(), x);
  }

  static c10::Stream side_stream() {
    return c10::impl::VirtualGuardImpl(torch::kCUDA).getStreamFromGlobalPool({torch::kCUDA, 0});
  }

  static Tensor train(Recurrent& rnn, const Tensor& x) {
    return torch::autograd::grad({std::get<0>(rnn(x)).square().sum()}, rnn->parameters())[0];
  }
};

INSTANTIATE_TEST_SUITE_P(CudaSchedules, CudaGpu, ::testing::ValuesIn(kSchedules));

TEST_P(CudaGpu, MatchesTheLoopAtTheBenchmarksWidths) {
  for (const int64_t width : {128, 256}) {
    for (const int64_t batch : {1, 100}) {
      const Tensor x = torch::randn({70, batch, width}, torch::kCUDA);
      Recurrent rnn = lstm(x, width);
      expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
    }
  }
}

TEST_P(CudaGpu, WaitsForTheCurrentStream) {
  const Tensor x = torch::randn({70, 4, 8}, torch::kCUDA);
  Recurrent rnn = lstm(x);
  const Tensor expected = train(rnn, x);
  const Tensor late = torch::zeros_like(x);
  torch::cuda::synchronize();

  const c10::StreamGuard on_side(side_stream());
  const Tensor large = torch::ones({8192, 8192}, torch::kCUDA);
  late.copy_(x + large.mm(large)[0][0] * 0);  // Kernels on another stream would read zeros.
  EXPECT_TRUE(train(rnn, late).equal(expected));
}

TEST_P(CudaGpu, RunsOnASecondDevice) {
  if (torch::cuda::device_count() < 2) GTEST_SKIP() << "one GPU";
  const Tensor x = torch::randn({70, 4, 8}, torch::Device(torch::kCUDA, 1));
  Recurrent rnn = lstm(x);
  expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
}

TEST_P(CudaGpu, ReachesPastTwoToThe32Elements) {
  const auto half = torch::dtype(torch::kHalf).device(torch::kCUDA);
  const int64_t far = (int64_t{1} << 31U) + 64;
  const Tensor memory = torch::empty({(2 * far) + 64}, half);
  const Tensor dense = torch::randn({3, 3, 8}, half);
  Recurrent rnn = lstm(dense);
  for (const auto& strides : {std::array<int64_t, 3>{far, 8, 1}, {8, far, 1}}) {
    const Tensor spread = memory.as_strided(dense.sizes(), strides).copy_(dense);
    EXPECT_TRUE(train(rnn, spread).equal(train(rnn, dense)));
  }
}

#ifdef TENTER_LIBTORCH_HAS_CUDA
// A capture fails at any synchronisation with the host.
TEST_P(CudaGpu, TrainsInsideAUsersGraph) {
  const c10::StreamGuard on_side(side_stream());
  const Tensor x = torch::randn({70, 4, 8}, torch::kCUDA);
  Recurrent rnn = lstm(x);
  train(rnn, x);
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  const Tensor gradient = train(rnn, x);
  graph.capture_end();
  x.normal_();
  graph.replay();
  EXPECT_TRUE(is_close(gradient, train(rnn, x)));
}
#endif

}  // namespace
}  // namespace tenter::testing
