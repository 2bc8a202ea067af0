#include "cells/cuda/driver/api.h"

#include <c10/util/Exception.h>
#include <dlfcn.h>

#include <string>

#include "cells/cuda/target.h"

namespace tenter::cuda {
namespace {

// NOLINTBEGIN(concurrency-mt-unsafe): glibc keeps dlerror()'s message for each thread.
template <class Function>
void find(Function& function, const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  function = handle == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(handle, name));
  if (function == nullptr) throw Unavailable(c10::str("CUDA cannot be used: ", dlerror()));
}
// NOLINTEND(concurrency-mt-unsafe)

// From LibTorch's stable C interface (aoti_torch/c/shim.h), so that one build of tenter serves its
// CPU and CUDA editions.
struct Streams {
  Streams() {
    find(current, "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream");
    find(enter, "libtorch_cuda.so", "aoti_torch_create_cuda_stream_guard");
    find(leave, "libtorch_cuda.so", "aoti_torch_delete_cuda_stream_guard");
  }

  int32_t (*current)(int32_t device, void** stream) = nullptr;
  int32_t (*enter)(void* stream, int32_t device, void** guard) = nullptr;
  int32_t (*leave)(void* guard) = nullptr;
};

const Streams& streams() {
  static const Streams functions;
  return functions;
}

std::string describe(CUresult status, const char* function) {
  const char* name = nullptr;
  const char* text = nullptr;
  const bool known = driver().cuGetErrorName(status, &name) == CUDA_SUCCESS &&
                     driver().cuGetErrorString(status, &text) == CUDA_SUCCESS;
  return c10::str("tenter: ", function,
                  " failed: ", known ? c10::str(name, ", ", text) : c10::str("status ", status),
                  ".");
}

}  // namespace

const Driver& driver() {
  static const Driver functions = [] {
    Driver found;
    // cuda.h renames some of them to the version that it declares, so the name has to be expanded.
#define TENTER_FIND(name) find(found.name, "libcuda.so.1", C10_STRINGIZE(name));
    TENTER_DRIVER_FUNCTIONS(TENTER_FIND)
#undef TENTER_FIND
    return found;
  }();
  return functions;
}

CUstream current_stream(int device) {
  void* stream = nullptr;
  TORCH_CHECK(streams().current(device, &stream) == 0,
              "tenter: LibTorch has no stream on cuda:", device, ".");
  return static_cast<CUstream>(stream);
}

OnStream::OnStream(CUstream stream, int device) {
  TORCH_CHECK(streams().enter(stream, device, &guard_) == 0,
              "tenter: LibTorch could not change its stream on cuda:", device, ".");
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found the functions.
OnStream::~OnStream() {
  if (streams().leave(guard_) != 0) {
    TORCH_WARN("tenter: LibTorch could not restore its stream.");
  }
}

void check(CUresult status, const char* function) {
  TORCH_CHECK(status == CUDA_SUCCESS, describe(status, function));
}

void warn_unless_ok(CUresult status, const char* function) {
  if (status != CUDA_SUCCESS) {
    TORCH_WARN(describe(status, function));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found the functions.
InContext::~InContext() {
  CUcontext popped = nullptr;
  TENTER_CUDA_CLEANUP(cuCtxPopCurrent, &popped);
}

}  // namespace tenter::cuda
