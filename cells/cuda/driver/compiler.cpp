#include "cells/cuda/driver/compiler.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <c10/util/Exception.h>
#include <nvrtc.h>

#include <array>
#include <vector>

namespace tenter::cuda {
namespace {

// Defines kHeaderNames and kHeaderTexts, from the files in kernels/.
#include "kernel_headers.inc"

void check(nvrtcResult status) {
  TORCH_CHECK(status == NVRTC_SUCCESS, "tenter: NVRTC failed: ", nvrtcGetErrorString(status), ".");
}

std::vector<std::string> options_for(int capability) {
  return {"--gpu-architecture=sm_" + std::to_string(capability), "--std=c++17",
          "--device-as-default-execution-space", "--ptxas-options=--verbose"};
}

std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  check(get_size(program, &size));
  std::string bytes(size, '\0');
  check(get(program, bytes.data()));
  return bytes;
}

}  // namespace

Compiled compile(const std::string& source, int capability) {
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, source.c_str(), "cell.cu", kHeaderNames.size(),
                           kHeaderTexts.data(), kHeaderNames.data()));
  const absl::Cleanup destroy = [&] {
    if (nvrtcDestroyProgram(&program) != NVRTC_SUCCESS) {
      TORCH_WARN("tenter: NVRTC lost a program.");
    }
  };
  const std::vector<std::string> options = options_for(capability);
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const nvrtcResult status = nvrtcCompileProgram(program, std::ssize(pointers), pointers.data());

  std::string log = fetch(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog);
  log.pop_back();  // Its size counts the terminator.
  TORCH_CHECK(status == NVRTC_SUCCESS, "tenter: NVRTC could not compile a kernel for sm_",
              capability, ": ", nvrtcGetErrorString(status), "\n", log);
  return {fetch(program, nvrtcGetCUBINSize, nvrtcGetCUBIN), std::move(log)};
}

std::string compilation_key(const std::string& source, int capability) {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return c10::str(major, ".", minor, absl::StrJoin(options_for(capability), " "),
                  absl::StrJoin(kHeaderTexts, ""), source);
}

}  // namespace tenter::cuda
