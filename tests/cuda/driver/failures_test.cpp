// Whatever NVRTC or the driver refuses, the call gives right results and explain() agrees with it.
#include "tests/cuda/driver/fixture.h"

namespace tenter::testing {
namespace {

void expect_stepwise(torch::Device device, const std::string& reason) {
  const Warnings warnings;
  Twins twins(device);
  EXPECT_THAT(twins.explain().reason, HasSubstr(reason));
  log().launches.clear();
  EXPECT_TRUE(twins.train_alike());
  EXPECT_TRUE(twins.train_alike());
  EXPECT_THAT(log().launches, IsEmpty());
  EXPECT_THAT(warnings.messages, ElementsAre(AllOf(HasSubstr("runs stepwise"), HasSubstr(reason))));
  twins.rnn->options.fusion = Fusion::kRequired;
  EXPECT_THAT([&] { twins.rnn(twins.x); }, fails_with("kRequired", reason));
}

TEST_F(CudaDriver, AFailureOfAnyCallMakesItStepwise) {
  for (int serial_number = 0;
       const char* function :
       {"cuInit", "cuDeviceGet", "cuDeviceGetAttribute", "cuDeviceGetName", "cuDeviceGetUuid",
        "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent", "cuStreamIsCapturing", "cuModuleLoadData",
        "cuModuleGetFunction", "cuLaunchKernelEx"}) {
    SCOPED_TRACE(function);
    fail(function, CUDA_ERROR_UNKNOWN);
    expect_stepwise(plug_in(stand_in::kH100, ++serial_number), function);
  }
}

TEST_F(CudaDriver, AFailureThatOnlyTheResidentKernelMeetsMakesItPerStep) {
  for (const char* function : {"cuFuncSetAttribute", "cuOccupancyMaxActiveClusters",
                               "cuOccupancyMaxActiveBlocksPerMultiprocessor"}) {
    fail(function, CUDA_ERROR_INVALID_VALUE);
    warnings.messages.clear();
    const bool needs_cluster = std::string_view(function).ends_with("Clusters");
    Twins twins(plug_in(), {}, needs_cluster ? 200 : 9);
    EXPECT_EQ(twins.explain().schedule, Schedule::kPerStep);
    EXPECT_TRUE(twins.train_alike());
    EXPECT_THAT(warnings.messages, ElementsAre(AllOf(HasSubstr("per step"), HasSubstr(function))));
  }
}

TEST_F(CudaDriver, ACardThatNvrtcDoesNotKnowGetsPtx) {
  settings().nvrtc_version = 1204;
  settings().newest_architecture = 90;
  Twins twins(plug_in(stand_in::kRtx5090), {.fusion = Fusion::kRequired});
  EXPECT_EQ(twins.explain().schedule, Schedule::kResident);
  EXPECT_TRUE(twins.train_alike());
  EXPECT_THAT(log().compilations, Each(::testing::Contains("--gpu-architecture=compute_90")));
}

TEST_F(CudaDriver, ADriverOlderThanNvrtcMakesItStepwise) {
  settings().nvrtc_version = 1300;
  settings().driver_version = 12040;
  expect_stepwise(plug_in(), "a newer driver");
}

TEST_F(CudaDriver, AnNvrtcThatFailsOrIsTooOldMakesItStepwise) {
  settings().nvrtc_fails = true;
  expect_stepwise(plug_in(), "NVRTC_ERROR_BUILTIN_OPERATION_FAILURE");
  settings() = {.nvrtc_version = 1108};
  expect_stepwise(plug_in(), "12.1 or later, but found NVRTC 11.8");
}

TEST_F(CudaDriver, NvrtcsOwnCacheIsDeclinedWhereItHasOne) {
  const torch::NoGradGuard no_grad;
  for (const int version : {1208, 1209}) {
    settings().nvrtc_version = version;
    EXPECT_TRUE(Twins(plug_in()).explain().fused);
    EXPECT_EQ(std::ranges::count(log().compilations.back(), "--no-cache"), version == 1209 ? 1 : 0);
  }
}

TEST_F(CudaDriver, ALaunchThatIsRefusedLaterFallsBackInTheSameCall) {
  for (const bool in_backward : {false, true}) {
    Twins twins(plug_in());
    const Tensor expected = first_gradient(twins.rnn, twins.x);
    Tensor loss;
    if (in_backward) loss = std::get<0>(twins.rnn(twins.x)).square().sum();
    fail("cuLaunchKernelEx", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES, /*times=*/1);
    if (!in_backward) loss = std::get<0>(twins.rnn(twins.x)).square().sum();
    EXPECT_TRUE(is_close(torch::autograd::grad({loss}, twins.rnn->parameters())[0], expected));
    EXPECT_EQ(twins.explain().schedule, Schedule::kPerStep);
    EXPECT_TRUE(twins.train_alike());
    EXPECT_THAT(std::exchange(warnings.messages, {}), ElementsAre(HasSubstr("cuLaunchKernelEx")));

    fail("cuLaunchKernelEx", CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES);
    EXPECT_TRUE(twins.train_alike());
    EXPECT_FALSE(twins.explain().fused);
    settings() = {};
    warnings.messages.clear();
  }
}

TEST_F(CudaDriver, ALackOfMemoryIsNotHeldAgainstTheKernels) {
  Twins twins(plug_in());
  fail("cuModuleLoadData", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_FALSE(twins.explain().fused);
  settings().inject = [](std::string_view function) {
    settings().out_of_memory |= function == "cuModuleLoadData" || function == "cuStreamSynchronize";
    return CUDA_SUCCESS;
  };
  EXPECT_THAT(twins.explain().reason, HasSubstr("too little free memory"));
  settings() = {};
  EXPECT_EQ(twins.explain().schedule, Schedule::kResident);
}

TEST_F(CudaDriver, UnderAShareOfMpsTheGridGivesWay) {
  stand_in::Card shared = stand_in::kA100;
  shared.usable_multiprocessors = 1;
  Twins twins(plug_in(shared), {.schedule = Schedule::kGrid}, /*hidden=*/40);
  EXPECT_EQ(twins.explain().schedule, Schedule::kPerStep);
  EXPECT_TRUE(twins.train_alike());
}

}  // namespace
}  // namespace tenter::testing
