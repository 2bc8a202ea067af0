// CUDA's libraries are opened at run time, so that tenter also loads where there are none.
#pragma once

#include <dlfcn.h>

#include <filesystem>
#include <string>

#include "cells/cuda/device.h"

namespace tenter::cuda {

// Looks in the library and in those that it depends on. Throws Unavailable.
template <class Function>
void find_function(Function& function, const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_LAZY);
  function = handle == nullptr ? nullptr : reinterpret_cast<Function>(dlsym(handle, name));
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps dlerror()'s message for each thread.
  if (function == nullptr) throw Unavailable(std::string("CUDA cannot be used: ") + dlerror());
}

// The library that defines a function, with links resolved: its name then has the full version.
template <class Function>
std::filesystem::path file_of(Function function) {
  Dl_info info{};
  dladdr(reinterpret_cast<void*>(function), &info);
  std::error_code ignored;
  return std::filesystem::weakly_canonical(info.dli_fname, ignored);
}

}  // namespace tenter::cuda
