// Launches keep to CUDA's rules: on each card, from any thread, and in and beside a capture.
#include <c10/core/StreamGuard.h>

#include <thread>

#include "cells/cuda/target.h"
#include "tests/cuda/driver/fixture.h"

namespace tenter::testing {
namespace {

using stand_in::Launch;

TEST_F(CudaDriver, EveryScheduleTrainsOnEveryCard) {
  for (const stand_in::Card& card : stand_in::kCards) {
    const torch::Device device = plug_in(card);
    for (const Schedule schedule : kSchedules) {
      SCOPED_TRACE(c10::str(card.name, ", ", schedule));
      Twins twins(device, {.fusion = Fusion::kRequired, .schedule = schedule});
      EXPECT_EQ(twins.explain().schedule, schedule);
      EXPECT_TRUE(twins.train_alike());
    }
  }
  EXPECT_THAT(warnings.messages, IsEmpty());
  EXPECT_THAT(log().launches, ::testing::Contains(Field(
                                  &Launch::shape, Field(&cuda::LaunchShape::cooperative, true))));
}

TEST_F(CudaDriver, OptsInToLargeSharedMemoryAndUsesClustersWhereThereAreAny) {
  for (const stand_in::Card& card : {stand_in::kA100, stand_in::kRtx5090}) {
    const bool has_clusters = card.properties.capability >= 90;
    Twins twins(plug_in(card), {}, /*hidden=*/100);
    EXPECT_EQ(twins.explain().schedule, Schedule::kResident);
    log().launches.clear();
    EXPECT_TRUE(twins.train_alike());
    const auto loop = std::ranges::find(log().launches, "loop", &Launch::kernel);
    ASSERT_NE(loop, log().launches.end());
    EXPECT_TRUE(has_clusters ? loop->shape.cluster > 1 : loop->shape.shared_bytes > 48 << 10);
  }
}

TEST_F(CudaDriver, BackwardRunsOnAutogradsThreadAndBothPassesOnTheCurrentStream) {
  const torch::Device device = plug_in();
  const c10::Stream stream = side_stream(device);
  const c10::StreamGuard on_side(stream);
  Twins twins(device, {.fusion = Fusion::kRequired});
  EXPECT_TRUE(twins.train_alike());
  EXPECT_THAT(log().launches, Each(Field(&Launch::stream, handle_of(stream))));
  EXPECT_EQ(log().launches.front().thread, std::this_thread::get_id());
  EXPECT_NE(log().launches.back().thread, std::this_thread::get_id());
}

TEST_F(CudaDriver, TwoDevicesAtOnceWhileAnotherIsCurrent) {
  std::array twins{Twins(plug_in(stand_in::kH100, 1), {.fusion = Fusion::kRequired}),
                   Twins(plug_in(stand_in::kRtx4090, 2), {.fusion = Fusion::kRequired})};
  const auto train = [&](Twins& each) { EXPECT_TRUE(each.train_alike()); };
  {
    const std::array threads{std::jthread(train, std::ref(twins[0])),
                             std::jthread(train, std::ref(twins[1])),
                             std::jthread(train, std::ref(twins[1]))};
  }
  std::set<int> devices;
  for (const Launch& launch : log().launches) devices.insert(launch.device);
  EXPECT_THAT(devices, ElementsAre(twins[0].x.get_device(), twins[1].x.get_device()));
  EXPECT_EQ(log().compilations.size(), 4);
}

// The stand-in has no function that begins a capture, so these passes are plain launches.
TEST_F(CudaDriver, AfterTheFirstCallTheHostNeverWaitsAndNothingIsCaptured) {
  const torch::Device device = plug_in();
  Twins twins(device, {.fusion = Fusion::kRequired, .schedule = Schedule::kPerStep});
  first_gradient(twins.rnn, twins.x);
  const Tensor x = torch::randn({100, 2, 5}, device);
  log() = {};
  first_gradient(twins.rnn, x);
  EXPECT_EQ(log().host_waits, 0);
  EXPECT_EQ(launches_of("turn"), 2 * 99);
  EXPECT_THAT(log().compilations, IsEmpty());
}

TEST_F(CudaDriver, InsideACaptureOnlyCheckedKernelsRun) {
  const torch::Device device = plug_in();
  const c10::Stream stream = side_stream(device);
  const c10::StreamGuard on_side(stream);
  Twins twins(device);
  const SequenceOptions ragged{.lengths = torch::tensor({4, 0, 2}).to(device)};
  const auto train = [&] {
    const Tensor y = std::get<0>(twins.rnn(twins.x, {}, ragged));
    return torch::autograd::grad({y.sum()}, twins.rnn->parameters())[0];
  };

  stand_in::begin_capture(handle_of(stream));
  EXPECT_THAT(twins.rnn->explain(twins.x, {}, ragged).reason, HasSubstr("once before the capture"));
  const Tensor stepwise = train();
  EXPECT_TRUE(stand_in::end_capture());
  EXPECT_THAT(log().launches, IsEmpty());
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("runs stepwise")));

  train();
  log().launches.clear();
  stand_in::begin_capture(handle_of(stream));
  const Tensor fused = train();
  EXPECT_TRUE(stand_in::end_capture());
  EXPECT_EQ(launches_of("loop"), 2);
  EXPECT_TRUE(is_close(fused, stepwise));
}

TEST_F(CudaDriver, ADeviceWithoutAnIndexSeesTheCaptureOnTheCurrentOne) {
  const c10::Stream stream = side_stream(plug_in());
  const c10::StreamGuard on_side(stream);
  EXPECT_FALSE(cuda::is_capturing(at::kCUDA));
  stand_in::begin_capture(handle_of(stream));
  EXPECT_TRUE(cuda::is_capturing(at::kCUDA));
  EXPECT_TRUE(stand_in::end_capture());
}

TEST_F(CudaDriver, AFirstUseLeavesAnotherThreadsCaptureValid) {
  const torch::Device device = plug_in();
  nn::GRU gru(5, 9);
  gru->to(device);
  gru->set_fusion(Fusion::kRequired);
  const Tensor x = torch::randn({4, 3, 5}, device);
  std::jthread([&] { stand_in::begin_capture(handle_of(side_stream(device))); }).join();
  first_gradient(gru, x);
  EXPECT_TRUE(stand_in::end_capture());
  EXPECT_GT(log().host_waits, 0);
}

}  // namespace
}  // namespace tenter::testing
