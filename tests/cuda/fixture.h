// Runs a test on the emulator, and again on a real GPU where there is one.
#pragma once

#include <ATen/Context.h>
#include <absl/strings/match.h>
#include <absl/strings/str_split.h>
#include <gtest/gtest.h>
#include <torch/csrc/autograd/autograd.h>
#include <torch/cuda.h>

#include <algorithm>
#include <optional>

#include "cells/cuda/target.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/support/cells.h"
#include "tests/support/expect.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {

inline constexpr std::array kSchedules{Schedule::kPerStep, Schedule::kResident, Schedule::kGrid};

inline constexpr cuda::Properties kT4{75, 40, 64 << 10, true};
inline constexpr cuda::Properties kA100{80, 108, 163 << 10, true};
inline constexpr cuda::Properties kRtx3090{86, 82, 99 << 10, true};
inline constexpr cuda::Properties kRtx4090{89, 128, 99 << 10, true};
inline constexpr cuda::Properties kH100{90, 132, 227 << 10, true};

// What only the source of some kinds of loop has.
inline constexpr const char* kChannels = "run_channels<";
inline constexpr const char* kUnits = "Product<Team";
inline constexpr const char* kOneKernel = "TENTER_KERNEL(loop,";

// Whether the call is fused, with `marker` in the source of each pass.
inline ::testing::AssertionResult all_loops_have(const Plan& plan, const std::string& marker) {
  const std::vector<std::string> sources = absl::StrSplit(plan.code, "using Real =");
  for (size_t i = 1; i < sources.size(); ++i) {
    if (absl::StrContains(sources[i], marker)) continue;
    return ::testing::AssertionFailure() << "pass " << i << " has no " << marker;
  }
  return ::testing::AssertionResult(sources.size() > 1) << plan;
}

// A unit needs another one's state, so its loop runs in stages.
struct FlippedLstmCell : LstmCell {
  using LstmCell::LstmCell;

  Step step(const Tensor& x, const State& state) override {
    return LstmCell::step(x, {state[0], state[1].flip({1})});
  }
};

// While one lives, CPU tensors that are made on this thread go to an emulator.
class Emulation {
 public:
  explicit Emulation(const cuda::Properties& properties = kSmallHopper,
                     int64_t chunk_bytes = cuda::Target().chunk_bytes)
      : emulator_(std::make_shared<Emulator>(properties)),
        stand_in_({.device = emulator_, .chunk_bytes = chunk_bytes}) {}

  Emulator* operator->() const { return emulator_.get(); }

 private:
  TrackedTensors tensors_;
  std::shared_ptr<Emulator> emulator_;
  cuda::StandIn stand_in_;
};

class AllowTf32 {
 public:
  explicit AllowTf32(bool allow) { at::globalContext().setAllowTF32CuBLAS(allow); }
  AllowTf32(const AllowTf32&) = delete;
  AllowTf32& operator=(const AllowTf32&) = delete;
  ~AllowTf32() { at::globalContext().setAllowTF32CuBLAS(false); }
};

// Fails any call that is not fused in that schedule.
template <class AnyCell>
Recurrent scheduled(const std::shared_ptr<AnyCell>& cell, Schedule schedule, const torch::Tensor& x,
                    bool reverse = false) {
  Recurrent rnn(cell, {.fusion = Fusion::kRequired, .schedule = schedule, .reverse = reverse});
  rnn->to(x.device(), x.scalar_type());
  return rnn;
}

// That of the first parameter, for a loss on the output.
torch::Tensor first_gradient(auto& rnn, const torch::Tensor& x) {
  return torch::autograd::grad({std::get<0>(rnn(x)).square().sum()}, rnn->parameters())[0];
}

// Whether the device can hold the loop in the schedule that `rnn` asks for.
inline bool fits(Recurrent& rnn, const torch::Tensor& x) try {
  rnn->explain(x);
  return true;
} catch (const c10::ValueError&) {
  return false;
}

// The device of the tensors, where the CPU means the emulator, and a schedule.
using Placement = std::tuple<c10::DeviceType, Schedule>;

inline auto on_each_schedule(const std::vector<c10::DeviceType>& devices) {
  return ::testing::Combine(::testing::ValuesIn(devices), ::testing::ValuesIn(kSchedules));
}

// ./run gpu picks tests by these names.
inline std::string name_of_placement(const ::testing::TestParamInfo<Placement>& info) {
  const auto [device, schedule] = info.param;
  return c10::str(device == torch::kCPU ? "Emulated_" : "Gpu_",
                  schedule == Schedule::kPerStep ? "per_step" : c10::str(schedule));
}

class Kernels : public ::testing::TestWithParam<Placement> {
 protected:
  void SetUp() override {
    if (device() == torch::kCPU) {
      emulation.emplace();
    } else if (!torch::cuda::is_available()) {
      GTEST_SKIP() << "no GPU";
    }
    torch::manual_seed(3);
  }

  // A kernel that fails its first-use check leaves the results right, and shows only here.
  void TearDown() override {
    EXPECT_THAT(warnings_.messages,
                ::testing::Each(::testing::Not(::testing::HasSubstr("tenter"))));
  }

  static c10::DeviceType device() { return std::get<0>(GetParam()); }
  static Schedule schedule() { return std::get<1>(GetParam()); }

  // For cases that the schedules take in turn.
  static unsigned first_turn() {
    return std::ranges::find(kSchedules, schedule()) - kSchedules.begin();
  }

  static at::TensorOptions tensors_of(torch::Dtype dtype) {
    return torch::dtype(dtype).device(device());
  }

  static torch::Tensor random(at::IntArrayRef sizes, torch::Dtype dtype = torch::kDouble) {
    return torch::randn(sizes, tensors_of(dtype));
  }

  template <class AnyCell>
  static void check(const std::shared_ptr<AnyCell>& cell, const torch::Tensor& x) {
    SCOPED_TRACE(c10::str(cell->name(), ", ", x.scalar_type(), x.sizes()));
    Recurrent rnn = scheduled(cell, schedule(), x);
    ASSERT_EQ(rnn->explain(x.detach().requires_grad_()).schedule, schedule());
    expect_equals_plain_loop(rnn, x, random_state(*cell, x));
  }

  // With the first of `widths` that the device can hold.
  template <class AnyCell>
  static Recurrent widest(std::initializer_list<int64_t> widths, const torch::Tensor& x) {
    for (const int64_t width : widths) {
      Recurrent rnn = scheduled(std::make_shared<AnyCell>(x.size(2), width), schedule(), x);
      if (fits(rnn, x)) return rnn;
    }
    throw std::logic_error("the device holds none of these widths");
  }

  std::optional<Emulation> emulation;

 private:
  Warnings warnings_;
};

}  // namespace tenter::testing
