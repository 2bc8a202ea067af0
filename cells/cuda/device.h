// Compiling and launching, behind an interface that the tests' emulator also implements.
#pragma once

#include <absl/functional/function_ref.h>

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <stdexcept>
#include <string>

namespace tenter::cuda {

// Why a GPU, or some of its kernels, cannot be used. The call then takes a slower path.
struct Unavailable : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The same for a cause that may pass, such as a lack of memory, so that a later call tries again.
struct UnavailableNow : Unavailable {
  using Unavailable::Unavailable;
};

struct Properties {
  int capability = 0;  // 90 for compute capability 9.0.
  int multiprocessors = 0;
  int64_t shared_bytes = 0;  // The most that one block can have.
  bool cooperative = false;

  auto operator<=>(const Properties&) const = default;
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

// result = left * right, or result += left * right, on floats.
struct Gemm {
  struct Operand {
    const float* data;
    int stride;  // Between rows, or between columns if it is column-major.
    bool column_major;
  };

  int rows, columns, depth;
  Operand left, right;
  float* result;  // Row-major.
  int result_stride;
  bool accumulate;
};

// What a first-use check found wrong, if anything.
using Fault = std::optional<std::string>;
// Runs kernels on made-up data, and compares the results with ones that it already has.
using Trial = std::function<Fault()>;

// The kernels of one source. Every function throws Unavailable on failure.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // On LibTorch's current stream, without waiting.
  virtual void launch(const std::string& name, const LaunchShape& shape,
                      std::span<const std::byte> parameter) = 0;
  // How many blocks of such a launch can run at once.
  virtual int capacity(const std::string& name, const LaunchShape& shape) = 0;
  // The verdict that is on record for this card, or else that of a new trial.
  virtual Fault check(absl::FunctionRef<Trial()> make_trial) = 0;
};

// Every function throws Unavailable on failure.
class Device {
 public:
  virtual ~Device() = default;

  virtual const Properties& properties() const = 0;
  // They live as long as the device, because a user's CUDA graph may hold on to them.
  virtual Kernels& load(const std::string& source) = 0;
  // On LibTorch's current stream, without waiting.
  virtual void multiply_in_tf32(const Gemm& gemm) = 0;

  // Whether LibTorch's current stream is being captured into a CUDA graph.
  virtual bool is_capturing() = 0;
  // Runs work that allocates and waits, which would otherwise break another thread's capture.
  virtual void beside_captures(absl::FunctionRef<void()> work) = 0;

  // True once for each text, so that all the layers that meet a fault give one warning.
  bool is_unreported(const std::string& trouble) {
    const std::scoped_lock lock(mutex_);
    return reported_.insert(trouble).second;
  }

  // Whether multiply_in_tf32() gives right results. Calls ask `check` until it has an answer.
  bool tf32_works(absl::FunctionRef<std::optional<bool>()> check) {
    const std::scoped_lock lock(mutex_);
    if (!tf32_works_ && !is_capturing()) beside_captures([&] { tf32_works_ = check(); });
    return tf32_works_.value_or(false);
  }

 private:
  std::mutex mutex_;
  std::set<std::string> reported_;
  std::optional<bool> tf32_works_;
};

}  // namespace tenter::cuda
