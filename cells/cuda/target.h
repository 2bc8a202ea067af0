// Which GPU a call runs on, and how.
#pragma once

#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>

#include <memory>
#include <stdexcept>

#include "cells/cuda/device.h"
#include "cells/cuda/variant.h"

namespace tenter::cuda {

struct Target {
  std::shared_ptr<Device> device;
  Format product = Format::kFloat;
  Schedule schedule = Schedule::kAuto;
  // Long sequences go a chunk of steps at a time, with about this much scratch.
  int64_t chunk_bytes = int64_t{256} << 20U;
};

// Why a GPU cannot be used.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Whether tensors on `device` go to this back end.
bool serves(c10::Device device);
// For weights of `dtype`. Throws Unavailable.
Target find_target(c10::Device device, at::ScalarType dtype);

Format format_of(at::ScalarType dtype);
at::ScalarType dtype_of(Format format);

// While it lives, this thread's CPU tensors go to the given device: the tests' emulator.
class StandIn {
 public:
  explicit StandIn(Target target);
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

 private:
  Target target_;
  const Target* outer_;
};

// The build provides it: from driver/ with the CUDA toolkit, and else from no_toolkit.cpp.
std::shared_ptr<Device> open_gpu(int index);

}  // namespace tenter::cuda
