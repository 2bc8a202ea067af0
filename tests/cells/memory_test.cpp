#include <malloc.h>
#include <torch/torch.h>

#include <random>
#include <thread>

#include "cells/runtime/large_blocks.h"
#include "cells/runtime/step_cache.h"
#include "tests/support/allocations.h"
#include "tests/support/cells.h"
#include "tests/support/peak_memory.h"
#include "tests/support/plain_loop.h"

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
  EXPECT_LT(working_bytes(1), working_bytes(10'000));
  EXPECT_EQ(working_bytes(10'000), working_bytes(30'000));
}

TEST(Memory, AWeightThatAStepUsesOftenIsPackedOnce) {
  nn::Linear layer(256, 256);
  const auto working_bytes = [&](int uses) {
    const auto cell = cell_around(256, [&](Tensor z) {
      for (int i = 0; i < uses; ++i) z = layer(z).tanh();
      return z;
    });
    cell->register_module("layer", layer);
    const Tensor x = torch::randn({1, 1, 256});
    expect_fused_equals_plain_loop(cell, x);
    const auto train = [&] { std::get<0>(Recurrent(cell)(x)).sum().backward(); };
    train();  // Compiles the passes, which does grow with the uses.
    const int64_t before = allocated_bytes();
    train();
    return allocated_bytes() - before;
  };
  EXPECT_LT(working_bytes(40), 2 * working_bytes(1));
}

TEST(Memory, APackedSequenceOfUnevenRowsTakesLittleMoreThanInTheStockLayer) {
  const auto options = torch::nn::LSTMOptions(8, 16).num_layers(2).bidirectional(true);
  torch::manual_seed(1);
  nn::LSTM ours(options);
  torch::manual_seed(1);
  torch::nn::LSTM stock(options);
  ours->set_fusion(Fusion::kRequired);
  const Tensor lengths = torch::randint(1, 6, {128});
  lengths[17] = 400;
  lengths[3] = 40;
  const auto x = torch::nn::utils::rnn::pack_padded_sequence(torch::randn({400, 128, 8}), lengths,
                                                             false, false);
  const std::tuple first(torch::randn({4, 128, 16}), torch::randn({4, 128, 16}));
  std::vector<Tensor> results;
  const auto train = [&](auto& layer) {
    return peak_tensor_bytes([&] {
      const auto [y, last] = layer->forward_with_packed_input(x, first);
      const Tensor loss = y.data().square().sum() + std::get<1>(last).sum();
      results.push_back(torch::cat({y.data().flatten(), std::get<0>(last).flatten()}));
      results.push_back(torch::autograd::grad({loss}, layer->parameters())[1]);
    });
  };
  const size_t stock_bytes = train(stock);
  EXPECT_LT(train(ours), 2 * stock_bytes);

  int calls = 0;
  ours->set_fusion(Fusion::kAuto);
  ours->layer(1).cell().register_forward_hook(
      [&](Call& call) { calls += call.inputs[0].size(0) == 128 ? 1 : 0; });
  train(ours);
  EXPECT_EQ(calls, 400);
  for (size_t i = 2; i < results.size(); ++i)
    EXPECT_TRUE(is_close(results[i], results[i % 2])) << i;
}

TEST(Memory, TheCacheOfCompiledStepsIsBoundedInBytes) {
  const auto in_use = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const size_t before = in_use();
  for (int length = 4000; length < 4030; ++length) {
    Recurrent rnn(cell_around(2,
                              [&](Tensor z) {
                                for (int i = 0; i < length; ++i) z = z.tanh();
                                return z;
                              }),
                  {.fusion = Fusion::kRequired});
    std::get<0>(rnn(torch::ones({1, 1, 2}))).sum().backward();
  }
  EXPECT_LT(in_use(), before + runtime::kStepCacheBytes);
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

TEST(LargeResults, ReuseMemoryOnlyOnceItIsFreeAndKeepABoundedAmount) {
  const auto large = [](int64_t steps, double value) {
    const ScanStep step = [](const Tensors& state, const Tensors& x) -> Scanned {
      return {state, {x[0] + 1}};
    };
    return scan(step, {}, {torch::full({}, value).expand({steps, 16, 1024})}).outputs[0];
  };
  const torch::Tensor held = large(64, 1);
  const void* const freed = large(64, 2).data_ptr();
  EXPECT_EQ(large(64, 3).data_ptr(), freed);
  EXPECT_TRUE(held.eq(2).all().item<bool>());
  for (int64_t steps = 500; steps < 510; ++steps) large(steps, 0);
  EXPECT_LE(runtime::free_idle_blocks(), runtime::kMostIdleBytes);
  EXPECT_EQ(runtime::free_idle_blocks(), 0);
}

TEST(LargeResults, AreOrdinaryTensors) {
  const ScanStep step = [](const Tensors& state, const Tensors& x) -> Scanned {
    return {state, {x[0] + 1}};
  };
  const torch::Tensor x = torch::zeros({}).expand({64, 16, 1024});
  const auto large = [&] { return scan(step, {}, {x}, {.fusion = Fusion::kRequired}).outputs[0]; };
  EXPECT_EQ(large().storage().nbytes(), x.numel() * sizeof(float));
  EXPECT_TRUE(large().resize_({2 * x.numel()}).narrow(0, 0, x.numel()).eq(1).all().item<bool>());
  EXPECT_TRUE(large()._lazy_clone().add_(1).eq(2).all().item<bool>());
}

}  // namespace
}  // namespace tenter::testing
