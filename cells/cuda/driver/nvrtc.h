// NVRTC's library. It needs neither a GPU nor any other file of the toolkit's but its builtins.
#pragma once

#include <nvrtc.h>

namespace tenter::cuda {

#define TENTER_NVRTC_FUNCTIONS(X) \
  X(nvrtcCompileProgram)          \
  X(nvrtcCreateProgram)           \
  X(nvrtcDestroyProgram)          \
  X(nvrtcGetCUBIN)                \
  X(nvrtcGetCUBINSize)            \
  X(nvrtcGetErrorString)          \
  X(nvrtcGetNumSupportedArchs)    \
  X(nvrtcGetPTX)                  \
  X(nvrtcGetPTXSize)              \
  X(nvrtcGetProgramLog)           \
  X(nvrtcGetProgramLogSize)       \
  X(nvrtcGetSupportedArchs)       \
  X(nvrtcVersion)

struct Nvrtc {
#define TENTER_DECLARE(name) decltype(&::name) name = nullptr;  // NOLINT(*-macro-parentheses)
  TENTER_NVRTC_FUNCTIONS(TENTER_DECLARE)
#undef TENTER_DECLARE
};

// The one that LibTorch uses, or else any. Throws Unavailable.
const Nvrtc& nvrtc();

}  // namespace tenter::cuda
