// The real compiler on every schedule and format, and the cache of what it makes. Needs no GPU.
#include <torch/torch.h>

#include <fstream>
#include <thread>

#include "cells/cuda/driver/compiler.h"
#include "cells/cuda/driver/disk_cache.h"
#include "tests/cuda/compiling_card.h"
#include "tests/cuda/fixture.h"
#include "tests/cuda/random_register_steps.h"
#include "tests/cuda/shaped_steps.h"
#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/recurrences.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {
namespace {

namespace fs = std::filesystem;
using cuda::Format;

// Compiles both passes of the training call that `explain` is about, and returns the bytes that
// their kernels spill. The card holds any schedule.
int compile_both_passes(Schedule schedule, cuda::Properties device,
                        absl::FunctionRef<Plan()> explain) {
  device.shared_bytes = int64_t{1} << 30U;
  const auto card = std::make_shared<CompilingCard>(device);
  const cuda::StandIn stand_in({.device = card});
  const Plan plan = explain();
  EXPECT_EQ(plan.schedule, schedule) << plan;
  EXPECT_EQ(card->images.size(), 2);
  return card->spilled;
}

template <class AnyCell>
int compile_training(int64_t in, int64_t hidden, Schedule schedule, Format format,
                     const cuda::Properties& device) {
  const AllowTf32 tf32(format == Format::kTf32);
  const Tensor x = torch::zeros({2, 2, in}, cuda::dtype_of(format));
  Recurrent rnn = scheduled(std::make_shared<AnyCell>(in, hidden), schedule, x);
  return compile_both_passes(schedule, device, [&] { return rnn->explain(x); });
}

int compile_scan(ScanCase scanned, Schedule schedule) {
  scanned.options.schedule = schedule;
  return compile_both_passes(schedule, kH100, [&] {
    return explain(scanned.step, scanned.state, scanned.inputs, scanned.options);
  });
}

template <class AnyCell>
class CudaCompiles : public ::testing::Test {};
using CompiledCells = ::testing::Types<StarCell, LstmCell, GruCell, LayerNormLstmCell>;
TYPED_TEST_SUITE(CudaCompiles, CompiledCells);

// At the widths of the benchmark's `mid`.
TYPED_TEST(CudaCompiles, EveryScheduleAndFormatWithoutSpills) {
  for (const cuda::Properties& device : {kA100, kH100}) {
    for (const Schedule schedule : kSchedules) {
      for (const Format format :
           {Format::kFloat, Format::kDouble, Format::kHalf, Format::kBFloat, Format::kTf32}) {
        const int spilled = compile_training<TypeParam>(256, 256, schedule, format, device);
        EXPECT_TRUE(spilled == 0 || format == Format::kDouble)
            << spilled << " bytes, " << schedule << ", format " << static_cast<int>(format)
            << ", sm_" << device.capability;
      }
    }
  }
}

TEST(CudaCompiler, NoSpillsOnTheOtherBenchmarkShapes) {
  for (const Format format : {Format::kFloat, Format::kBFloat}) {
    for (const auto& [in, hidden, schedule] : {std::tuple(1, 128, Schedule::kResident),
                                               {128, 128, Schedule::kResident},
                                               {512, 512, Schedule::kGrid},
                                               {1024, 1024, Schedule::kGrid},
                                               {1024, 1024, Schedule::kPerStep}}) {
      SCOPED_TRACE(c10::str(hidden, ", ", schedule));
      EXPECT_EQ(compile_training<LstmCell>(in, hidden, schedule, format, kH100), 0);
      EXPECT_EQ(compile_training<GruCell>(in, hidden, schedule, format, kH100), 0);
    }
  }
  EXPECT_EQ(compile_training<StarCell>(1, 128, Schedule::kResident, Format::kFloat, kH100), 0);
  EXPECT_EQ(compile_training<LstmCell>(768, 768, Schedule::kGrid, Format::kHalf, kH100), 0);
}

TEST(CudaCompiler, AnLstmOf128UnitsInOneBlockOnAmpereAndAda) {
  for (const auto& [card, format] : {std::pair(kRtx3090, Format::kHalf),
                                     {kRtx4090, Format::kHalf},
                                     {kRtx4090, Format::kBFloat}}) {
    const auto compiler = std::make_shared<CompilingCard>(card);
    const cuda::StandIn stand_in({.device = compiler});
    const Tensor x = torch::zeros({2, 2, 128}, cuda::dtype_of(format));
    Recurrent rnn = scheduled(std::make_shared<LstmCell>(128, 128), Schedule::kAuto, x);
    EXPECT_TRUE(all_loops_have(rnn->explain(x), "BlockTeam"));
    EXPECT_EQ(compiler->spilled, 0);
  }
}

TEST(CudaCompiler, EachKindOfLoop) {
  EXPECT_EQ(compile_training<FlippedLstmCell>(8, 256, Schedule::kResident, Format::kTf32, kH100),
            0);
  EXPECT_EQ(compile_scan(reductions_along_axes(torch::kFloat), Schedule::kResident), 0);
  EXPECT_EQ(compile_scan(cumulates_and_cats(torch::kBFloat16), Schedule::kGrid), 0);
  EXPECT_EQ(compile_scan(lookups_by_index(torch::kFloat), Schedule::kResident), 0);
  EXPECT_EQ(compile_scan(states_that_only_move(torch::kDouble), Schedule::kPerStep), 0);
  for (const torch::Dtype dtype : {torch::kFloat, torch::kDouble}) {
    EXPECT_EQ(compile_scan(math_functions(dtype), Schedule::kPerStep), 0);
  }
}

TEST(CudaCompiler, MambaAndMlstmWithWideStates) {
  for (const Schedule schedule : {Schedule::kResident, Schedule::kPerStep}) {
    const ModelSizes sizes{.width = 256, .heads = 4, .inner = 16};
    EXPECT_EQ(compile_scan(published("Mamba", sizes, torch::kFloat), schedule), 0);
    EXPECT_EQ(compile_scan(published("MLSTM", sizes, torch::kFloat), schedule), 0);
  }
}

// The emulator's compiler takes more than NVRTC does.
TEST(CudaCompiler, RandomStepsInRegisters) {
  for (unsigned seed = 1; seed < 3; ++seed) {
    const RegisterStepRequest request{seed, torch::kFloat, torch::kFloat};
    for (const ScanCase& scanned : {draw_channel_scan(request), draw_unit_scan(request, 150)}) {
      const cuda::StandIn stand_in({.device = std::make_shared<CompilingCard>(kH100)});
      EXPECT_EQ(explain(scanned.step, scanned.state, scanned.inputs, scanned.options).schedule,
                Schedule::kResident);
    }
  }
}

TEST(CudaCompiler, Turing) {
  for (const Format format : {Format::kHalf, Format::kBFloat}) {
    compile_training<GruCell>(3, 37, Schedule::kResident, format, kT4);
  }
  compile_training<GruCell>(3, 37, Schedule::kGrid, Format::kHalf, kT4);
}

TEST(CudaCompiler, ReportsTheCause) {
  const auto is_unavailable = [](const auto&... parts) {
    return ::testing::ThrowsMessage<cuda::Unavailable>(
        ::testing::AllOf(::testing::HasSubstr(parts)...));
  };
  EXPECT_THAT([] { cuda::compile("int x = y;", 90); },
              is_unavailable("sm_90", "\"y\" is undefined"));
  EXPECT_THAT([] { cuda::compile("", 12); }, is_unavailable("NVRTC", "dropped sm_12"));
}

TEST(CudaCompiler, GivesPtxForACardNewerThanItself) {
  EXPECT_THAT(cuda::compile("__global__ void kernel() {}", 990).image,
              ::testing::HasSubstr(".entry"));
}

class CudaDiskCache : public ::testing::Test {
 protected:
  std::string get(const std::string& key) {
    return cache.get(key, [&] { return ++builds, std::string(1000, key[0]); });
  }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  ScratchFolder parent;
  fs::path folder = parent / "kernels";
  cuda::DiskCache cache{folder, 3500};
  std::atomic<int> builds = 0;
};

TEST_F(CudaDiskCache, BuildsOnceAndAgainAfterDamage) {
  const std::string value = get("a");
  EXPECT_EQ(get("a"), value);
  EXPECT_EQ(builds, 1);
  EXPECT_EQ(fs::status(folder).permissions(), fs::perms::owner_all);
  for (const uintmax_t size : {0, 10, 500, 5000}) {
    fs::resize_file(files().at(0), size);
    EXPECT_EQ(get("a"), value);
  }
  std::fstream(files().at(0)).seekp(700).put('b');
  EXPECT_EQ(get("a"), value);
  EXPECT_EQ(get("a"), value);
  EXPECT_EQ(builds, 6);
}

TEST_F(CudaDiskCache, DropsWhatWasUsedLongestAgo) {
  for (const char* key : {"a", "b", "c", "a", "d", "a", "c", "d"}) {
    get(key);
    for (const fs::path& file : files()) {
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::seconds(1));
    }
  }
  EXPECT_EQ(builds, 4);
  EXPECT_EQ(files().size(), 3);
}

TEST_F(CudaDiskCache, ManyWritersAndNoPlaceToWrite) {
  const auto use = [&] {
    for (int i = 0; i < 200; ++i) {
      const std::string key(1, static_cast<char>('a' + (i % 5)));
      EXPECT_EQ(get(key), std::string(1000, key[0]));
    }
  };
  {
    const std::array<std::jthread, 3> threads{std::jthread(use), std::jthread(use),
                                              std::jthread(use)};
  }
  get("z");
  cache = {files().at(0) / "under a file", 3500};
  EXPECT_EQ(get("a"), std::string(1000, 'a'));
}

TEST(CudaWithoutADriver, TheMachineIsToldWhy) {
  if (torch::cuda::is_available()) GTEST_SKIP() << "this machine has a GPU";
  EXPECT_THAT([] { cuda::open_gpu(0); }, ::testing::ThrowsMessage<cuda::Unavailable>(
                                             ::testing::ContainsRegex("libcuda|cuInit")));
}

}  // namespace
}  // namespace tenter::testing
