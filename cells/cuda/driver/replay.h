// Device::repeat by a CUDA graph.
#pragma once

#include <absl/functional/function_ref.h>
#include <cuda.h>

#include <cstdint>
#include <mutex>

namespace tenter::cuda {

// Use it with the device's context current. A graph lasts for one call only: a kept one would
// outlive the tensors and the cuBLAS workspace that it points to.
class Replayer {
 public:
  explicit Replayer(int device) : device_(device) {}

  void repeat(int64_t count, absl::FunctionRef<void()> launches);

 private:
  void make_wait(CUstream waiting, CUstream awaited);
  void replay(int64_t count, absl::FunctionRef<void()> launches);

  int device_;
  std::mutex mutex_;
  // Its own, because the default stream cannot be captured, and one from LibTorch's pool may carry
  // another thread's work.
  CUstream stream_ = nullptr;
  CUevent event_ = nullptr;
};

}  // namespace tenter::cuda
