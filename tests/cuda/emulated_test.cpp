// What only the emulator can show: choices of schedule, other GPUs, and that it finds planted
// faults.
#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_replace.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"
#include "tests/support/expect.h"

namespace tenter::testing {
namespace {

using ::testing::HasSubstr;

template <class AnyCell>
void check(int64_t hidden, Schedule schedule, const Tensor& x, bool reverse = false) {
  Recurrent rnn = scheduled(std::make_shared<AnyCell>(x.size(2), hidden), schedule, x, reverse);
  expect_equals_rows_alone(rnn, x, {});
}

TEST(CudaChoice, FollowsTheWeightsAndTheBatch) {
  const Emulation emulation(kH100);
  emulation->checks_kernels = false;
  const auto plan = [](int64_t hidden, int64_t batch) {
    return c10::str(
        Recurrent(std::make_shared<LstmCell>(4, hidden))->explain(torch::zeros({2, batch, 4})));
  };
  EXPECT_EQ(plan(128, 100), "fused: resident");
  EXPECT_EQ(plan(256, 32), "fused: resident");
  EXPECT_EQ(plan(256, 4096), "fused: per step");
  EXPECT_EQ(plan(512, 64), "fused: grid");
  EXPECT_EQ(plan(1024, 4096), "fused: per step");
  EXPECT_EQ(plan(2048, 64), "fused: per step");
}

TEST(CudaChoice, AWideGruTakesOneWaveAndStagesDoNotTakeMany) {
  const Emulation emulation(kH100);
  emulation->checks_kernels = false;
  emulation->runs_kernels = false;
  const Tensor x = torch::zeros({1, 64, 1}, torch::kBFloat16);
  Recurrent gru = scheduled(std::make_shared<GruCell>(1, 512), Schedule::kAuto, x);
  // The card has room for 15 clusters of 8, with 4 rows each.
  EXPECT_EQ(gru->explain(x.narrow(1, 0, 60)).schedule, Schedule::kResident);
  EXPECT_EQ(gru->explain(x).schedule, Schedule::kGrid);
  gru(x);
  EXPECT_THAT(emulation->loop_launches, ::testing::SizeIs(1));

  // In stages, a cluster has room for one row beside these weights.
  Recurrent staged = scheduled(std::make_shared<FlippedLstmCell>(1, 448), Schedule::kAuto, x);
  EXPECT_EQ(staged->explain(x.narrow(1, 0, 8)).schedule, Schedule::kResident);
  EXPECT_EQ(staged->explain(x.repeat({1, 4, 1})).schedule, Schedule::kPerStep);
}

TEST(CudaChoice, ByTimingOnlyIfLibTorchIsToldToBenchmark) {
  at::Context& context = at::globalContext();
  const absl::Cleanup restore = [&] {
    context.setBenchmarkCuDNN(false);
    context.setDeterministicCuDNN(false);
  };
  for (const std::string slow :
       {"TENTER_KERNEL(loop, kLoopThreads) {", "TENTER_KERNEL(enter, kRowThreads) {"}) {
    SCOPED_TRACE(slow);
    const Emulation emulation;
    emulation->checks_kernels = false;
    emulation->tamper = [&](const std::string& source) {
      return "extern \"C\" int usleep(unsigned);\n" +
             absl::StrReplaceAll(source,
                                 {{slow, slow + "if (thread_index() == 0) usleep(500'000);"}});
    };
    const torch::NoGradGuard no_grad;
    const Tensor x = torch::randn({3, 1, 2});
    Recurrent rnn = scheduled(std::make_shared<GruCell>(2, 5), Schedule::kAuto, x);
    context.setBenchmarkCuDNN(true);
    context.setDeterministicCuDNN(true);
    EXPECT_EQ(rnn->explain(x).schedule, Schedule::kResident);
    context.setDeterministicCuDNN(false);
    EXPECT_EQ(rnn->explain(x).schedule, Schedule::kAuto);
    const State state = random_state(rnn->cell(), x);
    const Tensor expected = std::get<0>(plain_loop(rnn->cell(), x, state));
    EXPECT_TRUE(is_close(std::get<0>(rnn(x, state)), expected));
    emulation->loop_launches.clear();
    EXPECT_TRUE(is_close(std::get<0>(rnn(x, state)), expected));
    EXPECT_EQ(emulation->loop_launches.size(), slow.starts_with(kOneKernel) ? 0 : 1);
  }
}

TEST(CudaChoice, AScheduleThatDoesNotFitIsAnError) {
  const Emulation emulation;
  const Tensor x = torch::zeros({2, 2, 4});
  for (const Schedule schedule : {Schedule::kResident, Schedule::kGrid}) {
    EXPECT_THAT([&] { scheduled(std::make_shared<LstmCell>(4, 256), schedule, x)(x); },
                fails_with(c10::str("the ", schedule, " schedule"), "Schedule::kAuto"));
  }
}

template <class AnyCell>
void expect_no_grid_on_one_multiprocessor() {
  const Emulation emulation;
  emulation->usable_multiprocessors = 1;
  const Warnings warnings;
  const Tensor x = torch::randn({3, 2, 4});
  Recurrent rnn = scheduled(std::make_shared<AnyCell>(4, 40), Schedule::kGrid, x);
  EXPECT_EQ(rnn->explain(x).schedule, Schedule::kPerStep);
  expect_equals_rows_alone(rnn, x, {});
  EXPECT_THAT(emulation->loop_launches, ::testing::IsEmpty());
  EXPECT_THAT(warnings.messages, ::testing::ElementsAre(HasSubstr("MPS")));
}

TEST(CudaChoice, NoGridUnlessAllItsBlocksCanRun) {
  expect_no_grid_on_one_multiprocessor<LstmCell>();
  expect_no_grid_on_one_multiprocessor<FlippedLstmCell>();
}

TEST(CudaChoice, ExplainsWhatItCannotFuse) {
  const Emulation emulation;
  const Tensor x = torch::zeros({2, 2, 4});
  const auto chain = cell_around(4, [](Tensor z) {
    for (int i = 0; i < 2000; ++i) z = -z;
    return z;
  });
  EXPECT_THAT(Recurrent(chain)->explain(x).reason, HasSubstr("more than 2000 operations"));
  const auto star = std::make_shared<StarCell>(4, 4);
  const Emulation volta({.capability = 70, .multiprocessors = 4, .shared_bytes = 48 << 10});
  EXPECT_THAT(Recurrent(star)->explain(x).reason, HasSubstr("compute capability 7.0"));
  star->h_k->register_forward_hook([](Call&) {});
  EXPECT_THAT(Recurrent(star)->explain(x).reason, HasSubstr("\"cell.h_k\" has hooks"));
}

TEST(CudaEmulated, NewLengthsBatchesAndScalarsCompileNothing) {
  const Emulation emulation;
  double factor = 2;
  Recurrent rnn(cell_around(40, [&](const Tensor& z) { return z * factor; }),
                {.fusion = Fusion::kRequired});
  for (const int64_t size : {1, 4, 9}) {
    const Tensor x = torch::randn({size, 2 * size, 40});
    expect_equals_plain_loop(rnn, x, random_state(rnn->cell(), x));
    EXPECT_EQ(emulation->sources_loaded(), 3);  // Inference, and the two passes of training.
    factor /= 3;
  }
}

// A stock layer's recording is kept from one call to the next.
TEST(CudaEmulated, ARepeatedCallSeesNewWeightsAndHooks) {
  const Emulation emulation;
  emulation->checks_kernels = false;
  const torch::NoGradGuard no_grad;
  nn::GRU gru(3, 5);
  gru->to(torch::kDouble);
  const Tensor x = torch::randn({4, 2, 3}, torch::kDouble);
  const auto run = [&](Fusion fusion) {
    gru->set_fusion(fusion);
    return std::get<0>(gru(x));
  };
  const Tensor before = run(Fusion::kRequired);
  for (const Tensor& weight : gru->parameters()) weight.data().mul_(2);
  const Tensor after = run(Fusion::kRequired);
  EXPECT_EQ(emulation->loop_launches.size(), 2);
  EXPECT_FALSE(is_close(after, before));
  EXPECT_TRUE(is_close(after, run(Fusion::kOff)));

  int calls = 0;
  gru->layer(0).cell().register_forward_hook([&](Call&) { ++calls; });
  EXPECT_TRUE(is_close(run(Fusion::kAuto), after));
  EXPECT_EQ(calls, 4);
}

TEST(CudaEmulated, ClustersOfEachSizeAndSeveralWaves) {
  const Emulation emulation({.capability = 90, .multiprocessors = 8, .shared_bytes = 20 << 10});
  emulation->checks_kernels = false;
  std::set<int> clusters;
  for (const int64_t hidden : {20, 30, 40, 60}) {
    check<FlippedLstmCell>(hidden, Schedule::kResident, torch::randn({3, 7, 2}));
  }
  for (const cuda::LaunchShape& shape : emulation->loop_launches) clusters.insert(shape.cluster);
  EXPECT_THAT(clusters, ::testing::ElementsAre(1, 2, 4, 8));
  EXPECT_GT(emulation->loop_launches.back().blocks, 8);
}

TEST(CudaEmulated, ASequenceInSeveralChunks) {
  const Emulation emulation(kSmallHopper, /*chunk_bytes=*/2000);
  emulation->checks_kernels = false;
  for (const Schedule schedule : kSchedules) {
    check<LstmCell>(6, schedule, torch::randn({7, 3, 2}, torch::kDouble),
                    schedule == Schedule::kResident);
  }
  check<FlippedLstmCell>(6, Schedule::kResident, torch::randn({7, 3, 2}, torch::kDouble));
  EXPECT_GT(emulation->loop_launches.size(), 12);
}

TEST(CudaEmulated, ReachesPastTwoToThe32Elements) {
  const Emulation emulation;
  const int64_t far = (int64_t{1} << 31U) + 64;
  const Tensor memory = torch::empty({(2 * far) + 64}, torch::kHalf);  // Nearly all untouched.
  const Tensor dense = torch::randn({3, 3, 8}, torch::kHalf);
  const auto cell = std::make_shared<LambdaCell>(
      std::vector<int64_t>{8}, std::vector<std::vector<int64_t>>{{8}},
      [](const Tensor& x, const State& state, const LambdaCell::Parameters& p) {
        return Step{state[0], {(x * p[0] + state[0]).tanh()}};
      });
  for (const Schedule schedule : kSchedules) {
    Recurrent rnn = scheduled(cell, schedule, dense);
    for (const auto& strides : {std::array<int64_t, 3>{far, 8, 1}, {8, far, 1}}) {
      const Tensor spread = memory.as_strided(dense.sizes(), strides).copy_(dense);
      EXPECT_TRUE(first_gradient(rnn, spread).equal(first_gradient(rnn, dense)));
    }
  }
}

TEST(CudaEmulated, TuringHasNeitherClustersNorBFloatCores) {
  const Emulation emulation({.capability = 75, .multiprocessors = 2, .shared_bytes = 64 << 10});
  const AllowTf32 ignored(true);
  check<GruCell>(33, Schedule::kResident, torch::randn({3, 19, 2}));
  const Tensor x = torch::randn({3, 5, 2}, torch::kBFloat16);
  Recurrent rnn = scheduled(std::make_shared<GruCell>(2, 33), Schedule::kResident, x);
  const Tensor y = std::get<0>(rnn(x));
  rnn->options.fusion = Fusion::kOff;
  EXPECT_TRUE(y.allclose(std::get<0>(rnn(x)), 0, 0.02));
}

// Whether a forward pass still matches the loop after `from` has become `to` in its source.
template <class AnyCell = FlippedLstmCell>
bool survives(Schedule schedule, const std::string& from, const std::string& to,
              int64_t hidden = 64) {
  const Emulation emulation;
  emulation->checks_kernels = false;
  emulation->tamper = [&](const std::string& source) {
    EXPECT_THAT(source, HasSubstr(from));
    return absl::StrReplaceAll(source, {{from, to}});
  };
  const torch::NoGradGuard no_grad;
  const Tensor x = torch::randn({4, 6, 3});
  Recurrent rnn = scheduled(std::make_shared<AnyCell>(3, hidden), schedule, x);
  const State state = random_state(rnn->cell(), x);
  return is_close(std::get<0>(rnn(x, state)), std::get<0>(plain_loop(rnn->cell(), x, state)));
}

TEST(CudaEmulator, CatchesARemovedBarrier) {
  for (const Schedule schedule : {Schedule::kResident, Schedule::kGrid}) {
    EXPECT_TRUE(survives(schedule, "team.sync_rows();", "team.sync_rows(); "));
    const auto is_caught = [&](const std::string& from, const std::string& to) {
      try {
        return !survives(schedule, from, to);
      } catch (const std::runtime_error& error) {  // A block may also end while others write to it.
        return std::string_view(error.what()).starts_with("emulator: a block that is not running");
      }
    };
    EXPECT_TRUE(is_caught("    team.sync_rows();", ""));
    EXPECT_TRUE(is_caught("    team.sync_products();", ""));
    EXPECT_TRUE(is_caught("    team.sync_products();", "sync_block();"));
  }
}

void expect_a_missing_wait_or_copy_is_caught(Schedule schedule, int64_t hidden,
                                             const std::string& weaker_wait) {
  SCOPED_TRACE(hidden);
  const auto is_caught = [&](const std::string& from, const std::string& to) {
    try {
      return !survives<LstmCell>(schedule, from, to, hidden);
    } catch (const std::runtime_error& error) {
      return std::string_view(error.what()).starts_with("emulator: ");
    }
  };
  EXPECT_FALSE(is_caught("team.wait<0>(step);", "team.wait<0>(step); "));
  EXPECT_TRUE(is_caught("team.wait<0>(step);", weaker_wait));
  EXPECT_TRUE(is_caught("team.next_step();", ""));
}

// In one block, in a cluster, and in the grid.
TEST(CudaEmulator, CatchesAMissingWaitOrCopyAmongUnits) {
  expect_a_missing_wait_or_copy_is_caught(Schedule::kResident, 24, "");
  expect_a_missing_wait_or_copy_is_caught(Schedule::kResident, 99, "sync_block();");
  expect_a_missing_wait_or_copy_is_caught(Schedule::kGrid, 64, "sync_block();");
}

TEST(CudaEmulator, CatchesAnIndexOutOfRangeAndADivergentBarrier) {
  const auto fails = [](const char* message) {
    return ::testing::ThrowsMessage<std::runtime_error>(HasSubstr(message));
  };
  for (const Schedule schedule : kSchedules) {
    EXPECT_THAT([&] { survives(schedule, "i < at.rows *", "i <= at.rows *"); },
                fails("out of range"));
  }
  EXPECT_THAT(
      [] {
        survives(Schedule::kResident, "    team.sync_rows();",
                 "if (thread_index() > 0) sync_block();");
      },
      fails("never reach"));
}

}  // namespace
}  // namespace tenter::testing
