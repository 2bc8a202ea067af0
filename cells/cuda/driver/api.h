// The CUDA driver, opened at run time so that the library also loads where there is none.
#pragma once

#include <cuda.h>

namespace tenter::cuda {

#define TENTER_DRIVER_FUNCTIONS(X)               \
  X(cuCtxPopCurrent)                             \
  X(cuCtxPushCurrent)                            \
  X(cuDeviceGet)                                 \
  X(cuDeviceGetAttribute)                        \
  X(cuDevicePrimaryCtxRetain)                    \
  X(cuEventCreate)                               \
  X(cuEventRecord)                               \
  X(cuFuncSetAttribute)                          \
  X(cuGetErrorName)                              \
  X(cuGetErrorString)                            \
  X(cuGraphDestroy)                              \
  X(cuGraphExecDestroy)                          \
  X(cuGraphInstantiateWithFlags)                 \
  X(cuGraphLaunch)                               \
  X(cuInit)                                      \
  X(cuLaunchKernelEx)                            \
  X(cuModuleGetFunction)                         \
  X(cuModuleLoadData)                            \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor) \
  X(cuOccupancyMaxActiveClusters)                \
  X(cuStreamBeginCapture)                        \
  X(cuStreamCreate)                              \
  X(cuStreamEndCapture)                          \
  X(cuStreamIsCapturing)                         \
  X(cuStreamWaitEvent)

struct Driver {
#define TENTER_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(*-macro-parentheses)
  TENTER_DRIVER_FUNCTIONS(TENTER_DECLARE)
#undef TENTER_DECLARE
};

// Throws Unavailable.
const Driver& driver();

// LibTorch's current stream on a device.
CUstream current_stream(int device);

// Makes a stream LibTorch's current one.
class OnStream {
 public:
  OnStream(CUstream stream, int device);
  OnStream(const OnStream&) = delete;
  OnStream& operator=(const OnStream&) = delete;
  ~OnStream();

 private:
  void* guard_ = nullptr;
};

void check(CUresult status, const char* function);
// For destructors, which cannot throw.
void warn_unless_ok(CUresult status, const char* function);

#define TENTER_CUDA(function, ...) check(driver().function(__VA_ARGS__), #function)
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
