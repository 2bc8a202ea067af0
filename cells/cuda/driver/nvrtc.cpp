#include "cells/cuda/driver/nvrtc.h"

#include <c10/util/StringUtil.h>

#include <initializer_list>

#include "cells/cuda/driver/library.h"

namespace tenter::cuda {
namespace {

std::string find_library() {
  // LibTorch reaches NVRTC through this library of its own, however it was packaged.
  const std::string libtorchs =
      file_of(&c10::detail::StripBasename).replace_filename("libcaffe2_nvrtc.so");
  for (const char* library : std::initializer_list<const char*>{
           libtorchs.c_str(), "libnvrtc.so.13", "libnvrtc.so.12", TENTER_NVRTC_OF_THE_BUILD}) {
    if (dlopen(library, RTLD_LAZY) != nullptr) return library;
  }
  throw Unavailable(
      "found no NVRTC, neither LibTorch's nor libnvrtc.so.13 or .12; add its folder to "
      "LD_LIBRARY_PATH");
}

}  // namespace

const Nvrtc& nvrtc() {
  static const Nvrtc functions = [] {
    const std::string library = find_library();
    Nvrtc found;
#define TENTER_FIND(name) find_function(found.name, library.c_str(), #name);
    TENTER_NVRTC_FUNCTIONS(TENTER_FIND)
#undef TENTER_FIND
    // NVRTC opens this by its bare name, and a wheel's has no run path to find it by. If it is not
    // here either, compiling says so.
    int major = 0;
    int minor = 0;
    found.nvrtcVersion(&major, &minor);
    const std::filesystem::path builtins =
        file_of(found.nvrtcVersion)
            .replace_filename(c10::str("libnvrtc-builtins.so.", major, ".", minor));
    dlopen(builtins.c_str(), RTLD_LAZY);
    return found;
  }();
  return functions;
}

}  // namespace tenter::cuda
