// The CUDA driver.
#pragma once

#include <cuda.h>

namespace tenter::cuda {

#define TENTER_DRIVER_FUNCTIONS(X)               \
  X(cuCtxPopCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetAttribute)                        \
  X(cuDeviceGetName)                             \
  X(cuDeviceGetUuid_v2)                          \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuDriverGetVersion)                          \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuInit)                                      \
  X(cuLaunchKernelEx)                            \
  X(cuModuleGetFunction)                         \
  X(cuModuleLoadData)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuStreamIsCapturing)                         \
  X(cuStreamSynchronize)                         \
  X(cuThreadExchangeStreamCaptureMode)

struct Driver {
#define TENTER_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(*-macro-parentheses)
  TENTER_DRIVER_FUNCTIONS(TENTER_DECLARE)
#undef TENTER_DECLARE
};

// Both throw Unavailable.
const Driver& driver();
void expect_success(CUresult status, const char* function);
// For destructors, which cannot throw.
void warn_unless_ok(CUresult status, const char* function);

#define TENTER_CUDA(function, ...) expect_success(driver().function(__VA_ARGS__), #function)
#define TENTER_CUDA_CLEANUP(function, ...) warn_unless_ok(driver().function(__VA_ARGS__), #function)

// LibTorch makes a context current only when it first needs one on a thread.
class InContext {
 public:
  explicit InContext(CUcontext context) { TENTER_CUDA(cuCtxPushCurrent, context); }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext();
};

}  // namespace tenter::cuda
