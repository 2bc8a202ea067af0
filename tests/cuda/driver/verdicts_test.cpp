// What the first-use check found is kept between processes, for that card and driver.
#include <absl/strings/str_replace.h>

#include <csignal>
#include <thread>

#include "tests/cuda/driver/fixture.h"

namespace tenter::testing {
namespace {

void plant_in_resident_kernels(const std::string& from, const std::string& to) {
  settings().tamper = [=](const std::string& source) {
    return source.find(kOneKernel) == std::string::npos ? source
                                                        : absl::StrReplaceAll(source, {{from, to}});
  };
}

// Whether planning a call launches anything.
bool is_checked_on(torch::Device device) {
  log().launches.clear();
  EXPECT_EQ(Twins(device).explain().schedule, Schedule::kResident);
  return !log().launches.empty();
}

TEST_F(CudaDriver, KernelsAreCheckedOnceForEachCardAndDriver) {
  EXPECT_TRUE(is_checked_on(plug_in()));
  EXPECT_FALSE(is_checked_on(plug_in()));
  EXPECT_TRUE(is_checked_on(plug_in(stand_in::kH100, /*serial_number=*/1)));
  settings().driver_version += 10;
  EXPECT_TRUE(is_checked_on(plug_in()));
  EXPECT_EQ(log().compilations.size(), 2);

  for (const auto& file : std::filesystem::directory_iterator(*cache / "tenter")) {
    if (file.path().extension() == ".verdict") std::filesystem::resize_file(file, 43);
  }
  EXPECT_TRUE(is_checked_on(plug_in()));
}

TEST_F(CudaDriver, WithoutACacheEachProcessChecks) {
  write_file(*cache / "tenter", "not a folder");
  EXPECT_TRUE(is_checked_on(plug_in()));
  EXPECT_TRUE(is_checked_on(plug_in()));
}

TEST_F(CudaDriver, AWrongKernelIsCaughtAndStaysOutUntilItsVerdictIsDeleted) {
  plant_in_resident_kernels("return Tanh(a);", "return Tanh(a) * K(1.001);");
  Twins twins(plug_in());
  EXPECT_TRUE(twins.train_alike());
  EXPECT_TRUE(twins.train_alike());
  ASSERT_THAT(warnings.messages,
              ElementsAre(AllOf(HasSubstr("runs per step"), HasSubstr("H100, sm_90"),
                                HasSubstr("NVRTC 1"), HasSubstr("Please report"))));

  settings() = {};
  log().launches.clear();
  EXPECT_EQ(Twins(plug_in()).explain().schedule, Schedule::kPerStep);
  EXPECT_THAT(log().launches, IsEmpty());

  const std::string& text = warnings.messages[0];
  const size_t start = text.find(cache->path());
  ASSERT_TRUE(std::filesystem::remove(text.substr(start, text.find(".verdict") + 8 - start)));
  EXPECT_TRUE(is_checked_on(plug_in()));
}

TEST_F(CudaDriver, ACheckThatKilledItsProcessIsNotTriedAgain) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto die_in_a_launch = [] {
    settings().inject = [](std::string_view function) {
      if (function == "cuLaunchKernelEx") kill(getpid(), SIGKILL);
      return CUDA_SUCCESS;
    };
    Twins(plug_in()).explain();
  };
  EXPECT_EXIT(die_in_a_launch(), ::testing::KilledBySignal(SIGKILL), "");
  Twins twins(plug_in());
  EXPECT_TRUE(twins.train_alike());
  EXPECT_EQ(launches_of("loop"), 0);
  EXPECT_THAT(warnings.messages,
              ElementsAre(AllOf(HasSubstr("per step"), HasSubstr("a process ended"))));
}

TEST_F(CudaDriver, AKernelThatStopsTheGpuIsNamedAndNotTriedAgain) {
  plant_in_resident_kernels("at0 = owner.place", "at0 = owner.place + 999");
  Twins doomed(plug_in());
  EXPECT_THAT([&] { doomed.rnn(doomed.x); }, fails_with("CUDA error"));
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("stopped the GPU")));
  log().launches.clear();
  EXPECT_TRUE(Twins(plug_in()).train_alike());
  EXPECT_EQ(launches_of("loop"), 0);
  EXPECT_GT(launches_of("turn"), 0);
}

TEST_F(CudaDriver, AnEarlierErrorOfTheUsersIsNotHeldAgainstTheKernels) {
  fail("cuStreamSynchronize", CUDA_ERROR_ASSERT);
  EXPECT_FALSE(Twins(plug_in()).explain().fused);
  settings() = {};
  EXPECT_TRUE(is_checked_on(plug_in()));
}

// As the processes of one job do when they start together.
TEST_F(CudaDriver, ACheckUnderWayElsewhereIsWaitedFor) {
  std::array twins{Twins(plug_in()), Twins(plug_in()), Twins(plug_in())};
  const auto plan = [](Twins& each) { EXPECT_EQ(each.explain().schedule, Schedule::kResident); };
  std::vector<std::jthread> threads;
  threads.reserve(twins.size());
  for (Twins& each : twins) threads.emplace_back(plan, std::ref(each));
}

}  // namespace
}  // namespace tenter::testing
