#include "cells/cuda/driver/compiler.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_join.h>
#include <c10/util/Exception.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "cells/cuda/device.h"
#include "cells/cuda/driver/nvrtc.h"

namespace tenter::cuda {
namespace {

// Defines kHeaderNames and kHeaderTexts, from the files in kernels/.
#include "kernel_headers.inc"

using Version = std::pair<int, int>;
// The first to allow a kernel more than 4 KiB of parameters.
constexpr Version kOldestNvrtc{12, 1};
constexpr Version kFirstWithCache{12, 9};

void expect_nvrtc_success(nvrtcResult status) {
  if (status == NVRTC_SUCCESS) return;
  throw Unavailable(c10::str("NVRTC failed with ", nvrtc().nvrtcGetErrorString(status)));
}

Version version() {
  Version found;
  expect_nvrtc_success(nvrtc().nvrtcVersion(&found.first, &found.second));
  return found;
}

// The newest that NVRTC knows and that is not newer than the card.
int architecture_for(int capability) {
  if (version() < kOldestNvrtc) {
    throw Unavailable(c10::str("expected NVRTC 12.1 or later, but found ", compiler_name()));
  }
  int count = 0;
  expect_nvrtc_success(nvrtc().nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  expect_nvrtc_success(nvrtc().nvrtcGetSupportedArchs(known.data()));
  std::erase_if(known, [&](int architecture) { return architecture > capability; });
  if (known.empty()) throw Unavailable(c10::str(compiler_name(), " has dropped sm_", capability));
  return std::ranges::max(known);
}

std::vector<std::string> options_for(int capability) {
  const int architecture = architecture_for(capability);
  std::vector<std::string> options{
      c10::str("--gpu-architecture=", architecture == capability ? "sm_" : "compute_",
               architecture),
      "--std=c++17", "--device-as-default-execution-space", "--ptxas-options=--verbose",
      // A recomputed value must get the same bits wherever it stands, or it would not equal its own
      // maximum. The graph and the kernels name each fused multiply-add that they want.
      "--fmad=false"};
  // tenter keeps its own cache, and a hit in NVRTC's comes without the log.
  if (version() >= kFirstWithCache) options.emplace_back("--no-cache");
  return options;
}

std::string fetch(nvrtcProgram program, nvrtcResult (*get_size)(nvrtcProgram, size_t*),
                  nvrtcResult (*get)(nvrtcProgram, char*)) {
  size_t size = 0;
  expect_nvrtc_success(get_size(program, &size));
  std::string bytes(size, '\0');
  expect_nvrtc_success(get(program, bytes.data()));
  return bytes;
}

}  // namespace

Compiled compile(const std::string& source, int capability) {
  const Nvrtc& api = nvrtc();
  const std::vector<std::string> options = options_for(capability);
  nvrtcProgram program = nullptr;
  expect_nvrtc_success(api.nvrtcCreateProgram(&program, source.c_str(), "cell.cu",
                                              kHeaderNames.size(), kHeaderTexts.data(),
                                              kHeaderNames.data()));
  const absl::Cleanup destroy = [&] {
    if (api.nvrtcDestroyProgram(&program) != NVRTC_SUCCESS) {
      TORCH_WARN("tenter: NVRTC lost a program.");
    }
  };
  std::vector<const char*> pointers;
  pointers.reserve(options.size());
  for (const std::string& option : options) pointers.push_back(option.c_str());
  const nvrtcResult status =
      api.nvrtcCompileProgram(program, std::ssize(pointers), pointers.data());

  std::string log = fetch(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog);
  log.pop_back();  // Its size counts the terminator.
  if (status != NVRTC_SUCCESS) {
    throw Unavailable(c10::str(compiler_name(), " could not compile for sm_", capability, ": ",
                               api.nvrtcGetErrorString(status), "\n", log));
  }
  return {architecture_for(capability) == capability
              ? fetch(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN)
              : fetch(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX),
          std::move(log)};
}

std::string compilation_key(const std::string& source, int capability) {
  return c10::str(compiler_name(), absl::StrJoin(options_for(capability), " "),
                  absl::StrJoin(kHeaderTexts, ""), source);
}

std::string compiler_name() {
  const auto [major, minor] = version();
  return c10::str("NVRTC ", major, ".", minor);
}

}  // namespace tenter::cuda
