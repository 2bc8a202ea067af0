// Passes each program on to the real NVRTC, and puts its source in the image for the emulator.
#include <nvrtc.h>

#include <algorithm>
#include <utility>

#include "cells/cuda/driver/library.h"
#include "tests/cuda/stand_in/stand_in.h"

// NOLINTBEGIN(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
// NOLINTNEXTLINE(bugprone-reserved-identifier)
struct _nvrtcProgram {
  nvrtcProgram real = nullptr;
  std::string source;
  std::string image;
  bool is_ptx = false;
};

namespace {

using namespace tenter::stand_in;

template <class Function>
Function real(Function function, const char* name) {
  tenter::cuda::find_function(function, TENTER_NVRTC_OF_THE_BUILD, name);
  return function;
}
#define TENTER_REAL(name) real(&(name), #name)

int real_version() {
  int major = 0;
  int minor = 0;
  TENTER_REAL(nvrtcVersion)(&major, &minor);
  const std::string builtins =
      "libnvrtc-builtins.so." + std::to_string(major) + "." + std::to_string(minor);
  dlopen(tenter::cuda::file_of(TENTER_REAL(nvrtcVersion)).replace_filename(builtins).c_str(),
         RTLD_LAZY);
  return (100 * major) + minor;
}

int version() {
  static const int of_the_real_one = real_version();
  return settings().nvrtc_version == 0 ? of_the_real_one : settings().nvrtc_version;
}

std::vector<int> architectures() {
  int count = 0;
  TENTER_REAL(nvrtcGetNumSupportedArchs)(&count);
  std::vector<int> all(count);
  TENTER_REAL(nvrtcGetSupportedArchs)(all.data());
  std::erase_if(all, [](int each) { return each > settings().newest_architecture; });
  return all;
}

void wrap_image(nvrtcProgram program, int architecture) {
  size_t size = 0;
  (program->is_ptx ? TENTER_REAL(nvrtcGetPTXSize) : TENTER_REAL(nvrtcGetCUBINSize))(program->real,
                                                                                    &size);
  std::string image(size, '\0');
  (program->is_ptx ? TENTER_REAL(nvrtcGetPTX) : TENTER_REAL(nvrtcGetCUBIN))(program->real,
                                                                            image.data());
  const ImageHeader header{version(), architecture, program->is_ptx, program->source.size(), size};
  program->image =
      std::string(reinterpret_cast<const char*>(&header), sizeof(header)) + program->source + image;
}

nvrtcResult give_size(nvrtcProgram program, bool ptx, size_t* size) {
  *size = program->is_ptx == ptx ? program->image.size() : 0;
  return NVRTC_SUCCESS;
}

nvrtcResult give_image(nvrtcProgram program, bool ptx, char* image) {
  if (program->is_ptx == ptx) std::ranges::copy(program->image, image);
  return NVRTC_SUCCESS;
}

}  // namespace

nvrtcResult nvrtcVersion(int* major, int* minor) {
  *major = version() / 100;
  *minor = version() % 100;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetNumSupportedArchs(int* count) {
  *count = static_cast<int>(architectures().size());
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int* all) {
  std::ranges::copy(architectures(), all);
  return NVRTC_SUCCESS;
}

const char* nvrtcGetErrorString(nvrtcResult result) {
  return TENTER_REAL(nvrtcGetErrorString)(result);
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name,
                               int count, const char* const* headers, const char* const* names) {
  *program = new _nvrtcProgram{.source = source};
  return TENTER_REAL(nvrtcCreateProgram)(&(*program)->real, source, name, count, headers, names);
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram* program) {
  const nvrtcResult result = TENTER_REAL(nvrtcDestroyProgram)(&(*program)->real);
  delete std::exchange(*program, nullptr);
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int count, const char* const* options) {
  std::vector<const char*> passed(options, options + count);
  {
    const std::scoped_lock lock(mutex());
    log().compilations.emplace_back(passed.begin(), passed.end());
  }
  const std::string_view target = passed.at(0);
  program->is_ptx = target.starts_with("--gpu-architecture=compute_");
  const int architecture = std::stoi(std::string(target.substr(target.find('_') + 1)));
  const bool declines_cache = std::erase(passed, std::string_view("--no-cache")) > 0;
  if (architecture > settings().newest_architecture || (declines_cache && version() < 1209)) {
    return NVRTC_ERROR_INVALID_OPTION;
  }
  if (settings().nvrtc_fails) return NVRTC_ERROR_BUILTIN_OPERATION_FAILURE;
  // Its cache would look for more in the driver than the stand-in has.
  if (real_version() >= 1209) passed.push_back("--no-cache");
  const nvrtcResult result =
      TENTER_REAL(nvrtcCompileProgram)(program->real, std::ssize(passed), passed.data());
  if (result == NVRTC_SUCCESS) wrap_image(program, architecture);
  return result;
}

nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram program, size_t* size) {
  return TENTER_REAL(nvrtcGetProgramLogSize)(program->real, size);
}
nvrtcResult nvrtcGetProgramLog(nvrtcProgram program, char* text) {
  return TENTER_REAL(nvrtcGetProgramLog)(program->real, text);
}
nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  return give_size(program, false, size);
}
nvrtcResult nvrtcGetPTXSize(nvrtcProgram program, size_t* size) {
  return give_size(program, true, size);
}
nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* image) {
  return give_image(program, false, image);
}
nvrtcResult nvrtcGetPTX(nvrtcProgram program, char* image) {
  return give_image(program, true, image);
}
// NOLINTEND(readability-identifier-naming, readability-inconsistent-declaration-parameter-name)
