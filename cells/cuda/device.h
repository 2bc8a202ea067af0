// Compiling and launching, behind an interface that the tests' emulator also implements.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace tenter::cuda {

struct Properties {
  int capability = 0;  // 90 for compute capability 9.0.
  int multiprocessors = 0;
  int64_t shared_bytes = 0;  // The most that one block can have.
  bool cooperative = false;

  // Larger clusters are not portable.
  int max_cluster() const { return capability >= 90 ? 8 : 1; }
};

struct LaunchShape {
  int64_t blocks = 1;
  int layers = 1;  // Of `blocks` each.
  int threads = 1;
  int cluster = 1;
  int64_t shared_bytes = 0;
  bool cooperative = false;
};

// The kernels of one source. Every function throws on failure, with the cause.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // On LibTorch's current stream, without waiting.
  virtual void launch(const std::string& name, const LaunchShape& shape,
                      std::span<const std::byte> parameter) = 0;
  // How many blocks of such a launch can run at once.
  virtual int capacity(const std::string& name, const LaunchShape& shape) = 0;
};

class Device {
 public:
  virtual ~Device() = default;

  virtual const Properties& properties() const = 0;
  // They live as long as the device, because a user's CUDA graph may hold on to them.
  virtual Kernels& load(const std::string& source) = 0;
  // Does what `count` calls of `launches` would. It has to launch the same work each time, and must
  // not allocate.
  virtual void repeat(int64_t count, absl::FunctionRef<void()> launches) = 0;
};

}  // namespace tenter::cuda
