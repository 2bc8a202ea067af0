#include <malloc.h>
#include <torch/torch.h>

#include <random>
#include <thread>

#include "tests/support/allocations.h"
#include "tests/support/cells.h"

namespace tenter::testing {
namespace {

TEST(Memory, InferenceNeedsNoMoreForALongerSequence) {
  nn::LSTM lstm(4, 16);
  lstm->set_fusion(Fusion::kRequired);
  const c10::InferenceMode inference;
  // The kernels' scratch comes from operator new, and tensors such as the output do not.
  const auto working_bytes = [&](int64_t steps) {
    const Tensor x = torch::randn({steps, 1, 4});
    const int64_t before = allocated_bytes();
    lstm(x);
    return allocated_bytes() - before;
  };
  working_bytes(1);
  EXPECT_LT(working_bytes(1), working_bytes(3000));
  EXPECT_EQ(working_bytes(3000), working_bytes(30'000));
}

TEST(Memory, LevelsOffOverThousandsOfCallsFromSeveralThreads) {
  nn::GRU gru(3, 8);
  gru->set_fusion(Fusion::kRequired);
  const auto call_often = [&](unsigned seed) {
    std::mt19937 random(seed);
    for (int i = 0; i < 400; ++i) {
      const Tensor x = torch::ones({std::uniform_int_distribution(1, 60)(random),
                                    std::uniform_int_distribution(1, 20)(random), 3});
      const torch::AutoGradMode mode(i % 2 == 0);
      const Tensor y = std::get<0>(gru(x));
      if (i % 4 == 0) torch::autograd::grad({y.sum()}, gru->parameters());
    }
  };
  const auto bytes_after_round = [&](unsigned round) {
    {
      std::array<std::jthread, 3> threads;
      for (unsigned i = 0; i < threads.size(); ++i) {
        threads[i] = std::jthread(call_often, (3 * round) + i);
      }
    }
    return mallinfo2().uordblks + mallinfo2().hblkhd;
  };
  const size_t warm = bytes_after_round(0);
  bytes_after_round(1);
  EXPECT_LT(bytes_after_round(2), warm + (size_t{2400} * 16));  // Less than any leak in each call.
}

}  // namespace
}  // namespace tenter::testing
