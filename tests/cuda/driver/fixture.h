// Runs tenter's real driver code against the stand-ins, with a kernel cache of its own.
#pragma once

#include <c10/core/impl/VirtualGuardImpl.h>
#include <c10/util/env.h>
#include <torch/torch.h>

#include "tests/cuda/fixture.h"
#include "tests/cuda/stand_in/stand_in.h"
#include "tests/support/cells.h"
#include "tests/support/scratch_folder.h"

namespace tenter::testing {

using stand_in::log;
using stand_in::settings;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

// One cell on the CPU, and a twin with the same weights on a device.
class Twins {
 public:
  explicit Twins(torch::Device device, RecurrentOptions options = {}, int64_t hidden = 9)
      : on_cpu_(seeded_cell(hidden), {.fusion = Fusion::kOff}),
        rnn(seeded_cell(hidden), options),
        x(torch::randn({4, 3, 5}).to(device)) {
    rnn->to(device);
  }

  Plan explain() { return rnn->explain(x); }
  ::testing::AssertionResult train_alike() {
    return is_close(first_gradient(rnn, x).cpu(), first_gradient(on_cpu_, x.cpu()));
  }

 private:
  static std::shared_ptr<GruCell> seeded_cell(int64_t hidden) {
    torch::manual_seed(1);
    return std::make_shared<GruCell>(5, hidden);
  }

  Recurrent on_cpu_;

 public:
  Recurrent rnn;
  Tensor x;
};

class CudaDriver : public ::testing::Test {
 protected:
  CudaDriver() {
    settings() = {};
    log() = {};
    // The child of a death test has to use its parent's.
    if (c10::utils::has_env(kInherited)) return;
    c10::utils::set_env("XDG_CACHE_HOME", cache.emplace().path().c_str());
    c10::utils::set_env(kInherited, "1");
  }
  ~CudaDriver() override {
    unsetenv(kInherited);  // NOLINT(concurrency-mt-unsafe)
    EXPECT_THAT(log().broken_rules, IsEmpty());
  }

  // A second call with the same serial number gives that card as a new process would find it.
  static torch::Device plug_in(const stand_in::Card& card = stand_in::kH100,
                               int serial_number = 0) {
    return {torch::kCUDA, static_cast<c10::DeviceIndex>(stand_in::plug_in(card, serial_number))};
  }

  static c10::Stream side_stream(torch::Device device) {
    return c10::impl::VirtualGuardImpl(torch::kCUDA).getStreamFromGlobalPool(device);
  }
  static CUstream handle_of(c10::Stream stream) {
    return stand_in::stream_handle(stream.device_index(), stream.id());
  }

  static int launches_of(const std::string& kernel) {
    return static_cast<int>(std::ranges::count(log().launches, kernel, &stand_in::Launch::kernel));
  }

  // The next `times` calls of a driver function fail.
  static void fail(const std::string& function, CUresult status, int times = INT_MAX) {
    settings().inject = [=](std::string_view called) mutable {
      return called == function && times-- > 0 ? status : CUDA_SUCCESS;
    };
  }

  std::optional<ScratchFolder> cache;
  Warnings warnings;

 private:
  static constexpr const char* kInherited = "TENTER_TEST_HAS_A_CACHE";
};

}  // namespace tenter::testing
