// Needs a GPU, and LibTorch's own CUDA half.
#ifdef TENTER_LIBTORCH_HAS_CUDA
#include <ATen/cuda/CUDAGraph.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

class UsersGraph : public Kernels {};
INSTANTIATE_TEST_SUITE_P(Cuda, UsersGraph, on_each_schedule({torch::kCUDA}), name_of_placement);

// A capture fails at any synchronisation with the host.
TEST_P(UsersGraph, HoldsBothPasses) {
  const c10::cuda::CUDAStreamGuard on_side(c10::cuda::getStreamFromPool());
  const Tensor x = torch::randn({70, 4, 8}, torch::kCUDA);
  Recurrent rnn = widest<LstmCell>({32}, x);
  first_gradient(rnn, x);
  at::cuda::CUDAGraph graph;
  graph.capture_begin();
  const Tensor gradient = first_gradient(rnn, x);
  graph.capture_end();
  x.normal_();
  graph.replay();
  EXPECT_TRUE(is_close(gradient, first_gradient(rnn, x)));
}

}  // namespace
}  // namespace tenter::testing
#endif
