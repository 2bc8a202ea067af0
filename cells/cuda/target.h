// Which GPU a call runs on, and how.
#pragma once

#include <ATen/Context.h>
#include <c10/core/Device.h>
#include <c10/core/ScalarType.h>
#include <tenter/export.h>

#include <memory>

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

// Whether tensors on `device` go to this back end.
bool serves(c10::Device device);
// Whether LibTorch's current stream there is being captured, so that the host must not wait for it.
TENTER_API bool is_capturing(c10::Device device);
// For weights of `dtype`, and the TF32 setting of `op`: MATMUL or RNN. Throws Unavailable.
Target find_target(c10::Device device, at::ScalarType dtype, at::Float32Op op);
// Whether LibTorch's own `op` would multiply float32 in TF32, on a card that can.
bool allows_tf32(at::Float32Op op);

Format format_of(at::ScalarType dtype);
TENTER_API at::ScalarType dtype_of(Format format);

// While it lives, this thread's CPU tensors go to the given device: the tests' emulator.
class TENTER_API StandIn {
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
TENTER_API std::shared_ptr<Device> open_gpu(int index);

}  // namespace tenter::cuda
