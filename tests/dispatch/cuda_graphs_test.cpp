#include <gtest/gtest.h>
#include <tenter/nn.h>
#include <torch/torch.h>

#ifdef TENTER_LIBTORCH_HAS_CUDA
#include <tenter/cuda_graphs.h>
#endif

namespace tenter::testing {
namespace {

TEST(CudaGraphsOnGpu, ReplayEqualsTheModelAndGivesWayToAHook) {
  if (!torch::cuda::is_available()) GTEST_SKIP() << "no GPU";
#ifdef TENTER_LIBTORCH_HAS_CUDA
  const torch::NoGradGuard no_grad;
  nn::Sequential model(nn::Linear(8, 16), nn::ReLU(), nn::Linear(16, 4));
  model->to(torch::kCUDA);
  int runs = 0;
  const auto run = [&](at::TensorList inputs) {
    ++runs;
    return std::vector{model(inputs[0])};
  };
  GraphCache graphs(*model, run, record_cuda_graph);
  const auto expect_equal = [&](int64_t batch) {
    const torch::Tensor x = torch::randn({batch, 8}, torch::kCUDA);
    EXPECT_TRUE(graphs({x})[0].allclose(model(x), 1e-5, 1e-6));
  };
  for (int i = 0; i < 10; ++i) {
    expect_equal(1 + i % 2);
    model->parameters()[0].mul_(1.1);
  }
  EXPECT_EQ(runs, 4);
  EXPECT_EQ(graphs.size(), 2);

  const HookHandle handle = find(*model, "1").register_forward_hook([](Call& call) {
    call.outputs[0] = -call.outputs[0];
  });
  expect_equal(1);
  EXPECT_EQ(graphs.size(), 0);
  handle.remove();
  for (int i = 0; i < 3; ++i) expect_equal(1);
  EXPECT_EQ(graphs.size(), 1);
#else
  FAIL() << "There is a GPU, but the build did not find LibTorch's CUDA part.";
#endif
}

}  // namespace
}  // namespace tenter::testing
