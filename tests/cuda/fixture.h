// Runs a test on the emulator, and again on a real GPU where there is one.
#pragma once

#include <ATen/Context.h>
#include <gtest/gtest.h>
#include <torch/cuda.h>

#include <optional>

#include "cells/cuda/target.h"
#include "tests/cuda/emulator/emulator.h"
#include "tests/cuda/emulator/memory.h"
#include "tests/support/plain_loop.h"

namespace tenter::testing {

inline constexpr std::array kSchedules{Schedule::kPerStep, Schedule::kResident, Schedule::kGrid};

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

// The parameter is the device of the tensors: the CPU means the emulator.
class Kernels : public ::testing::TestWithParam<c10::DeviceType> {
 protected:
  void SetUp() override {
    if (GetParam() == torch::kCPU) {
      emulation.emplace();
    } else if (!torch::cuda::is_available()) {
      GTEST_SKIP() << "no GPU";
    }
    torch::manual_seed(3);
  }

  static torch::Tensor random(at::IntArrayRef sizes, torch::Dtype dtype = torch::kDouble) {
    return torch::randn(sizes, torch::dtype(dtype).device(GetParam()));
  }

  template <class AnyCell>
  static void check(const std::shared_ptr<AnyCell>& cell, Schedule schedule, const torch::Tensor& x,
                    const Comparison& comparison = {}) {
    SCOPED_TRACE(c10::str(cell->name(), ", ", schedule, ", ", x.scalar_type(), x.sizes()));
    Recurrent rnn = scheduled(cell, schedule, x);
    ASSERT_EQ(rnn->explain(x).schedule, schedule) << rnn->explain(x);
    expect_equals_plain_loop(rnn, x, random_state(*cell, x), comparison);
  }

  std::optional<Emulation> emulation;
};

}  // namespace tenter::testing
