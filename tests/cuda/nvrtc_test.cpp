// The real compiler on every schedule and format, and the cache of what it makes. Needs no GPU.
#include <c10/util/tempfile.h>
#include <torch/torch.h>

#include <fstream>
#include <regex>
#include <thread>

#include "cells/cuda/driver/compiler.h"
#include "cells/cuda/driver/disk_cache.h"
#include "cells/cuda/source.h"
#include "cells/runtime/choice.h"
#include "tests/cuda/fixture.h"
#include "tests/support/cells.h"
#include "tests/support/expect.h"

namespace tenter::testing {
namespace {

namespace fs = std::filesystem;
using cuda::Format;

constexpr cuda::Properties kT4{75, 40, 64 << 10, true};
constexpr cuda::Properties kA100{80, 108, 163 << 10, true};
constexpr cuda::Properties kH100{90, 132, 227 << 10, true};

// Compiles both passes of training, and returns the bytes that their kernels spill.
template <class AnyCell>
int compile_training(int64_t in, int64_t hidden, Schedule schedule, Format format,
                     const cuda::Properties& device) {
  const auto cell = std::make_shared<AnyCell>(in, hidden);
  const Recurrent notes_the_cells_size(cell);
  const Tensor x = torch::zeros({2, 2, in});
  const runtime::Launch launch =
      runtime::plan_call(*cell, {x, cell->zero_state(2, x.options())}, {}, at::Float32Op::MATMUL)
          .launch;
  runtime::CompiledStep& step = *launch.step;
  const passes::SlotSet every_result(step.slots().results(), true);

  int spilled = 0;
  for (const runtime::Pass* pass :
       {&step.forward(launch.wanted).pass, &step.backward(launch.wanted, every_result).pass}) {
    const cuda::Program& program = pass->on_gpu(false).program();
    cuda::Variant variant{schedule, format};
    for (const cuda::Array& array : program.arrays) {
      const bool is_wide = array.slot == cuda::Array::kScratch
                               ? !array.for_product
                               : array.slot >= step.slots().saved(0);
      variant.arrays.push_back(is_wide ? real_format(format) : tensor_format(format));
    }
    const cuda::Compiled compiled =
        cuda::compile(generate_source(program, variant, device), device.capability);
    EXPECT_THAT(compiled.image, ::testing::StartsWith("\177ELF"));
    EXPECT_THAT(compiled.log, ::testing::Not(::testing::HasSubstr("warning")));
    const std::regex spill("(\\d+) bytes spill stores");
    std::sregex_iterator match(compiled.log.begin(), compiled.log.end(), spill);
    EXPECT_NE(match, std::sregex_iterator()) << compiled.log;
    for (; match != std::sregex_iterator(); ++match) spilled += std::stoi((*match)[1]);
  }
  return spilled;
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

TEST(CudaCompiler, Turing) {
  for (const Format format : {Format::kHalf, Format::kBFloat}) {
    compile_training<GruCell>(3, 37, Schedule::kResident, format, kT4);
  }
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
  ~CudaDiskCache() override { fs::remove_all(folder); }

  std::string get(const std::string& key) {
    return cache.get(key, [&] { return ++builds, std::string(1000, key[0]); });
  }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }

  c10::TempDir parent = c10::make_tempdir();
  fs::path folder = fs::path(parent.name) / "kernels";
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
