#include "tests/cuda/emulator/emulator.h"

#include <c10/util/Exception.h>
#include <c10/util/tempfile.h>
#include <dlfcn.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <utility>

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

class Emulator::Module final : public cuda::Kernels {
 public:
  Module(Emulator& device, const std::string& source)
      : device_(device), library_(compile_for_host(source)) {}

  // Refuses what the driver would.
  void launch(const std::string& name, const cuda::LaunchShape& shape,
              std::span<const std::byte> parameter) override {
    const cuda::Properties& limits = device_.properties_;
    TORCH_CHECK(std::ssize(parameter) == *find<int>(name + "_bytes") && parameter.size() <= 32764);
    TORCH_CHECK(shape.threads == *find<int>(name + "_threads"));
    TORCH_CHECK(shape.blocks > 0 && shape.layers > 0 && shape.layers <= 65535);
    TORCH_CHECK(shape.cluster <= limits.max_cluster() && shape.blocks % shape.cluster == 0);
    TORCH_CHECK(shape.shared_bytes <= limits.shared_bytes);
    TORCH_CHECK((shape.cooperative ? shape.blocks : shape.cluster) <= capacity(name, shape));

    if (name == "loop") device_.loop_launches.push_back(shape);
    if (device_.repeating_) {
      device_.launched_ += name;
      device_.launched_.append(reinterpret_cast<const char*>(parameter.data()), parameter.size());
    }
    const auto entry = find<void(cuda::Machine*, const void*)>(name + "_entry");
    run_threads(shape, device_.random_,
                [&](cuda::Machine& machine) { entry(&machine, parameter.data()); });
  }

  int capacity(const std::string& /*name*/, const cuda::LaunchShape& shape) override {
    return device_.usable_multiprocessors / shape.cluster * shape.cluster;
  }

 private:
  template <class T>
  T* find(const std::string& symbol) const {
    void* address = dlsym(library_, symbol.c_str());
    TORCH_CHECK(address != nullptr, "emulator: the source has no ", symbol);
    return reinterpret_cast<T*>(address);
  }

  Emulator& device_;
  void* library_;
};

cuda::Kernels& Emulator::load(const std::string& source) {
  std::shared_ptr<cuda::Kernels>& module = modules_[source];
  if (!module) module = std::make_shared<Module>(*this, tamper(source));
  return *module;
}

void Emulator::repeat(int64_t count, absl::FunctionRef<void()> launches) {
  std::string first;
  repeating_ = true;
  for (int64_t round = 0; round < count; ++round) {
    launched_.clear();
    launches();
    if (round == 0) first = launched_;
    TORCH_CHECK(launched_ == first, "emulator: a CUDA graph could not replay these launches");
  }
  repeating_ = false;
}

}  // namespace tenter::testing
