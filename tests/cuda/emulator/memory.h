// Global memory for the emulator: LibTorch's CPU tensors, with their bounds on record.
#pragma once

#include <c10/core/Allocator.h>

#include <cstddef>

namespace tenter::testing {

// As a float of any format, this is NaN.
inline constexpr int kPoison = 0xff;

// While one lives, new CPU tensors start out as poison, and kernels may touch them.
class TrackedTensors {
 public:
  TrackedTensors();
  TrackedTensors(const TrackedTensors&) = delete;
  TrackedTensors& operator=(const TrackedTensors&) = delete;
  ~TrackedTensors();

  // Such memory, for a tensor that claims to be on `device`.
  static c10::DataPtr allocate(size_t bytes, c10::Device device);
  // Whether the bytes lie inside one such tensor that is still alive, on the device with that
  // index.
  static bool contain(const void* address, size_t bytes, int device);

 private:
  c10::Allocator* before_;
};

}  // namespace tenter::testing
