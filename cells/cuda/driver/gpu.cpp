// The Device that is a real GPU.
#include <absl/cleanup/cleanup.h>

#include <map>
#include <mutex>

#include "cells/cuda/driver/api.h"
#include "cells/cuda/driver/gpu_kernels.h"
#include "cells/cuda/driver/libtorch_cuda.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {
namespace {

class Gpu final : public Device {
 public:
  explicit Gpu(int index) : card_(index) {}

  const Properties& properties() const override { return card_.properties; }

  Kernels& load(const std::string& source) override {
    const std::scoped_lock lock(mutex_);
    return modules_.try_emplace(source, card_, source).first->second;
  }

  void multiply_in_tf32(const Gemm& gemm) override {
    const InContext context(card_.context);
    cublas_multiply_in_tf32(gemm);
  }

  bool is_capturing() override {
    const InContext context(card_.context);
    CUstreamCaptureStatus status{};
    const CUresult result = driver().cuStreamIsCapturing(current_stream(card_.index), &status);
    // That is the default stream's answer while a stream that it waits for is captured.
    if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT) return true;
    expect_success(result, "cuStreamIsCapturing");
    return status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  void beside_captures(absl::FunctionRef<void()> work) override {
    const InContext context(card_.context);
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    TENTER_CUDA(cuThreadExchangeStreamCaptureMode, &mode);
    const absl::Cleanup restore = [&] {
      TENTER_CUDA_CLEANUP(cuThreadExchangeStreamCaptureMode, &mode);
    };
    work();
  }

 private:
  Card card_;
  std::mutex mutex_;
  std::map<std::string, GpuKernels> modules_;
};

}  // namespace

std::shared_ptr<Device> open_gpu(int index) {
  static std::mutex mutex;
  // Never destroyed: at exit the driver may have gone first.
  static auto* const gpus = new std::map<int, std::shared_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = (*gpus)[index];
  if (!gpu) gpu = std::make_shared<Gpu>(index);
  return gpu;
}

}  // namespace tenter::cuda
