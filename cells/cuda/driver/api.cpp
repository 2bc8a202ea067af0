#include "cells/cuda/driver/api.h"

#include <c10/util/Exception.h>

#include <string>

#include "cells/cuda/driver/library.h"

namespace tenter::cuda {
namespace {

std::string describe(CUresult status, const char* function) {
  const char* name = nullptr;
  const char* text = nullptr;
  const bool known = driver().cuGetErrorName(status, &name) == CUDA_SUCCESS &&
                     driver().cuGetErrorString(status, &text) == CUDA_SUCCESS;
  return c10::str("the CUDA driver's ", function, " failed with ",
                  known ? c10::str(name, " (", text, ")") : c10::str("status ", status));
}

}  // namespace

const Driver& driver() {
  static const Driver functions = [] {
    Driver found;
    // cuda.h renames some of them to the version that it declares, so the name has to be expanded.
#define TENTER_FIND(name) find_function(found.name, "libcuda.so.1", C10_STRINGIZE(name));
    TENTER_DRIVER_FUNCTIONS(TENTER_FIND)
#undef TENTER_FIND
    return found;
  }();
  return functions;
}

void expect_success(CUresult status, const char* function) {
  if (status == CUDA_ERROR_OUT_OF_MEMORY || status == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED) {
    throw UnavailableNow(describe(status, function));
  }
  if (status != CUDA_SUCCESS) throw Unavailable(describe(status, function));
}

void warn_unless_ok(CUresult status, const char* function) {
  if (status != CUDA_SUCCESS) {
    TORCH_WARN("tenter: ", describe(status, function), ".");
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): the constructor has found the functions.
InContext::~InContext() {
  CUcontext popped = nullptr;
  TENTER_CUDA_CLEANUP(cuCtxPopCurrent, &popped);
}

}  // namespace tenter::cuda
