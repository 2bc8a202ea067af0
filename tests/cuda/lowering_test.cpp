// Graphs built by hand, for what a recorded step seldom reaches or cannot show.
#include <torch/torch.h>

#include <limits>

#include "cells/cuda/loop_layout.h"
#include "cells/cuda/run.h"
#include "cells/cuda/schedule_choice.h"
#include "cells/cuda/source.h"
#include "cells/ir/arrange.h"
#include "tests/cuda/fixture.h"

namespace tenter::testing {
namespace {

using ir::Expr;
using ir::Op;
using torch::Tensor;

// Passes the first-use check, and then runs on `slots`. The first is [steps, batch, width].
void run_graph(const ir::Graph& graph, Schedule schedule, const std::vector<Tensor>& slots,
               int64_t chunk_bytes = cuda::Target().chunk_bytes) {
  cuda::Executable executable(graph);
  const cuda::Target target{std::make_shared<Emulator>(), cuda::Format::kFloat, schedule,
                            chunk_bytes};
  cuda::run(executable, target, {slots, slots[0].size(1)}, {}, {0, slots[0].size(0)});
}

TEST(CudaLowering, AnyIndexNamesAPlaceInTheRange) {
  const TrackedTensors tracked;
  ir::Builder builder;
  const Expr index = builder.source(Op::kInput, 7, 0);
  const Expr picked = builder.gather(builder.source(Op::kVector, 4, 1), index, {4, 1});
  builder.sink(Op::kStore, {picked}, 2);
  builder.sink(Op::kStore, {builder.scatter(picked, index, {4, 1}, 4)}, 3);
  builder.sink(Op::kAddAtIndex, {picked, index}, 4, {4, 1});

  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  const std::vector<Tensor> slots{
      torch::tensor({NAN, -kInfinity, -1.5F, 1.9F, 4.F, 3e9F, kInfinity}).view({1, 1, 7}),
      torch::tensor({1.F, 10.F, 100.F, 1000.F}), torch::empty({1, 1, 7}), torch::empty({1, 1, 4}),
      torch::ones(4)};
  run_graph(builder.graph(), Schedule::kPerStep, slots);
  EXPECT_TRUE(slots[2].flatten().equal(torch::tensor({1, 1, 1, 10, 1000, 1000, 1000}, at::kFloat)));
  EXPECT_TRUE(slots[3].flatten().equal(torch::tensor({3, 10, 0, 3000}, at::kFloat)));
  EXPECT_TRUE(slots[4].equal(slots[3].flatten() + 1));
}

TEST(CudaLowering, ANanWinsAMaximumAndTheFirstFactorIsNotLookedAt) {
  const TrackedTensors tracked;
  ir::Builder builder;
  const Expr x = builder.source(Op::kInput, 80, 0);
  builder.sink(Op::kStore, {builder.reduce(Op::kMax, x, {2, 40})}, 1);
  builder.sink(Op::kStore, {builder.reduce(Op::kMax, x, {40, 1})}, 2);
  builder.sink(Op::kStore, {builder.reduce(Op::kMax, x, {80, 1})}, 3);
  builder.sink(Op::kStore, {builder.cumulate(builder.iota(80), x, {2, 40})}, 4);

  const Tensor rows = -torch::rand({1, 2, 2, 40});
  rows[0][1][0][33] = NAN;
  const std::vector<Tensor> slots{rows.flatten(2), torch::empty({1, 2, 40}),
                                  torch::empty({1, 2, 2}), torch::empty({1, 2, 1}),
                                  torch::empty({1, 2, 80})};
  run_graph(builder.graph(), Schedule::kPerStep, slots);
  EXPECT_TRUE(slots[1].allclose(rows.amax(2), 0, 0, /*equal_nan=*/true));
  EXPECT_TRUE(slots[2].allclose(rows.amax(3), 0, 0, /*equal_nan=*/true));
  EXPECT_TRUE(slots[3].allclose(slots[0].amax(2, /*keepdim=*/true), 0, 0, /*equal_nan=*/true));
  const Tensor first = torch::arange(40, at::kFloat);
  EXPECT_TRUE(slots[4].slice(2, 40).allclose(rows.select(2, 1) * first + first + 40));
}

TEST(CudaLowering, UniformWorkRunsOnOneRowAndServesEveryChunk) {
  const TrackedTensors tracked;
  ir::Builder builder;
  const Expr sums = builder.sum(builder.source(Op::kVector, 12, 1), {3, 4});
  const Expr bias = builder.product(sums, {.rows = 4, .blocks = {{2, 0, 5}}});
  const Expr state = builder.source(Op::kState, 5, 3);
  const Expr next = state + builder.source(Op::kInput, 5, 0) * (bias - builder.sum(bias, {5, 1}));
  builder.sink(Op::kNext, {next, state}, 4);
  builder.sink(Op::kStore, {sums}, 5);
  builder.sink(Op::kAddOverSteps, {bias}, 6);
  for (const cuda::Array& array : cuda::lower(builder.graph()).arrays) {
    EXPECT_FALSE(array.slot == cuda::Array::kScratch && array.per_step && array.width != 5);
  }

  for (const Schedule schedule : kSchedules) {
    const std::vector<Tensor> slots{torch::randn({3, 2, 5}), torch::randn(12),
                                    torch::randn({4, 5}),    torch::zeros({2, 5}),
                                    torch::empty({2, 5}),    torch::empty({3, 2, 4}),
                                    torch::zeros({2, 5})};
    run_graph(builder.graph(), schedule, slots, /*chunk_bytes=*/1);
    const Tensor summed = slots[1].view({3, 4}).sum(0);
    const Tensor product = summed.matmul(slots[2]);
    EXPECT_TRUE(is_close(slots[4], slots[0].sum(0) * (product - product.sum())));
    EXPECT_TRUE(is_close(slots[5], summed.expand({3, 2, 4})));
    EXPECT_TRUE(is_close(slots[6], 3 * product.expand({2, 5})));
  }
}

TEST(CudaLowering, AWideStateIsReducedInTheLoopAndATableIsNeverCopied) {
  const TrackedTensors tracked;
  constexpr int kWidth = 20'000;
  constexpr int kTableRows = 1 << 22;
  ir::Builder builder;
  const Expr state = builder.source(Op::kState, kWidth, 1);
  const Expr table = builder.source(Op::kVector, 2 * kTableRows, 2);
  const Expr pair = builder.gather(table, builder.source(Op::kInput, 1, 0), {kTableRows, 2});
  const Expr next = state + spread(pair, {kWidth / 2, 2});
  builder.sink(Op::kNext, {next, state}, 3);
  builder.sink(Op::kStore, {builder.sum(next * state, {kWidth, 1})}, 4);
  builder.sink(Op::kStore, {builder.sum(next, {kWidth / 2, 2})}, 5);
  for (const cuda::Array& array : cuda::lower(builder.graph()).arrays) {
    // The widest has a sum from each warp.
    EXPECT_TRUE(array.slot != cuda::Array::kScratch || array.width <= kWidth / 64) << array.width;
  }

  const Tensor rows = torch::tensor({kTableRows - 1, 7});
  const std::vector<Tensor> slots{rows.to(at::kFloat).view({1, 2, 1}),
                                  torch::rand({2, kWidth}),
                                  torch::rand(int64_t{2} * kTableRows),
                                  torch::empty({2, kWidth}),
                                  torch::empty({1, 2, 1}),
                                  torch::empty({1, 2, 2})};
  run_graph(builder.graph(), Schedule::kGrid, slots);
  const Tensor last = slots[1].view({2, -1, 2}) + slots[2].view({-1, 1, 2}).index_select(0, rows);
  EXPECT_TRUE(slots[3].equal(last.flatten(1)));
  EXPECT_TRUE(is_close(slots[4].flatten(), (last.flatten(1) * slots[1]).sum(1)));
  EXPECT_TRUE(is_close(slots[5][0], last.sum(1)));
}

// Each level reads the one before at two columns, so that recomputing all would double the work.
ir::Graph butterflies(int levels, bool by_rolls) {
  constexpr int kWidth = 1024;
  ir::Builder builder;
  Expr x = builder.source(Op::kInput, kWidth, 0);
  for (int level = 0; level < levels; ++level) {
    const int shift = 1 << (level % 10);
    const std::array pieces{builder.slice(x, shift, kWidth - shift), builder.slice(x, 0, shift)};
    x = Tanh(x - (by_rolls ? builder.cat(pieces) : flip(x, {2, shift})));
  }
  builder.sink(Op::kStore, {x}, 1);
  return prune(builder.graph());
}

TEST(CudaLowering, RecomputationDoesNotGrowExponentially) {
  for (const bool by_rolls : {false, true}) {
    const auto source_bytes = [&](int levels) {
      const cuda::Program program = cuda::lower(butterflies(levels, by_rolls));
      const cuda::Variant variant{.arrays =
                                      std::vector(program.arrays.size(), cuda::Format::kFloat)};
      return generate_source(program, variant, kSmallHopper).size();
    };
    EXPECT_LT(source_bytes(100), 6 * source_bytes(20));
  }

  const TrackedTensors tracked;
  const std::vector<Tensor> slots{torch::randn({1, 2, 1024}), torch::empty({1, 2, 1024})};
  run_graph(butterflies(7, /*by_rolls=*/true), Schedule::kPerStep, slots);
  Tensor expected = slots[0];
  for (int shift = 1; shift < 128; shift *= 2)
    expected = (expected - expected.roll(-shift, 2)).tanh();
  EXPECT_TRUE(is_close(slots[1], expected));
}

TEST(CudaLowering, ARowOfLocalsMayPassTwoGigabytes) {
  constexpr int kStates = 9;
  ir::Builder builder;
  for (int i = 0; i < kStates; ++i) {
    const Expr state = builder.source(Op::kState, 1 << 24, i);
    builder.sink(Op::kNext, {builder.gather(state, state, {1 << 24, 1}), state}, kStates + i);
  }
  const cuda::Executable pass(builder.graph());
  const cuda::LoopLayout layout(pass.program(), Schedule::kPerStep, cuda::Format::kDouble,
                                kSmallHopper);
  EXPECT_EQ(layout.locals().back().offset, int64_t{1} << 31U);
  EXPECT_EQ(cuda::choose_schedule(std::array{&pass}, Schedule::kAuto, cuda::Format::kDouble,
                                  kSmallHopper, /*batch=*/1),
            Schedule::kPerStep);
}

}  // namespace
}  // namespace tenter::testing
