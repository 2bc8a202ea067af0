#include "tests/cuda/emulator/host_kernels.h"

#include <c10/util/Exception.h>
#include <c10/util/tempfile.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <bit>
#include <fstream>
#include <vector>

#include "tests/cuda/emulator/threads.h"

namespace tenter::testing {
namespace {

void run_command(std::vector<std::string> words) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  pid_t child = 0;
  int status = 0;
  TORCH_CHECK(posix_spawn(&child, arguments[0], nullptr, nullptr, arguments.data(), environ) == 0 &&
                  waitpid(child, &status, 0) == child && status == 0,
              "emulator: ", words[0], " could not compile a kernel");
}

void* compile_for_host(const std::string& source) {
  const c10::TempFile text = c10::make_tempfile("tenter-kernel-");
  const c10::TempFile library = c10::make_tempfile("tenter-kernel-");
  std::ofstream(text.name) << source;
  const std::string root = TENTER_SOURCE_DIR;
  run_command({TENTER_COMPILER, "-std=c++17", "-shared", "-fPIC", "-pipe", "-fno-strict-aliasing",
               "-Wl,-Bsymbolic", "-I" + root, "-I" + root + "/tests/cuda/emulator", "-o",
               library.name, "-xc++", text.name});
  void* handle = dlopen(library.name.c_str(), RTLD_NOW);
  TORCH_CHECK(handle != nullptr, "emulator: ", dlerror());  // NOLINT(concurrency-mt-unsafe)
  return handle;
}

}  // namespace

HostKernels::HostKernels(const std::string& source) : library_(compile_for_host(source)) {}

int HostKernels::threads_of(const std::string& kernel) const {
  return *static_cast<int*>(find(kernel + "_threads"));
}

int HostKernels::parameter_bytes_of(const std::string& kernel) const {
  return *static_cast<int*>(find(kernel + "_bytes"));
}

void HostKernels::run(const std::string& kernel, const cuda::LaunchShape& shape,
                      const void* parameter, std::mt19937& random, int device) const {
  const auto entry =
      reinterpret_cast<void (*)(cuda::Machine*, const void*)>(find(kernel + "_entry"));
  run_threads(shape, random, [&](cuda::Machine& machine) { entry(&machine, parameter); }, device);
}

void* HostKernels::find(const std::string& symbol) const {
  void* address = dlsym(library_, symbol.c_str());
  TORCH_CHECK(address != nullptr, "emulator: the source has no ", symbol);
  return address;
}

float to_tf32(float value) {
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000U) & ~0x1fffU);
}

}  // namespace tenter::testing
