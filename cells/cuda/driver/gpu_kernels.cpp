#include "cells/cuda/driver/gpu_kernels.h"

#include <c10/util/StringUtil.h>

#include <array>

#include "cells/cuda/driver/api.h"
#include "cells/cuda/driver/compiler.h"
#include "cells/cuda/driver/disk_cache.h"
#include "cells/cuda/driver/libtorch_cuda.h"

namespace tenter::cuda {
namespace {

// A verdict is this, or else a fault.
constexpr const char* kPassed = "passed";

class Configuration {
 public:
  Configuration(const LaunchShape& shape, CUstream stream)
      : config_{.gridDimX = static_cast<unsigned>(shape.blocks),
                .gridDimY = static_cast<unsigned>(shape.layers),
                .gridDimZ = 1,
                .blockDimX = static_cast<unsigned>(shape.threads),
                .blockDimY = 1,
                .blockDimZ = 1,
                .sharedMemBytes = static_cast<unsigned>(shape.shared_bytes),
                .hStream = stream,
                .attrs = &attribute_,
                .numAttrs = shape.cooperative || shape.cluster > 1 ? 1U : 0U} {
    if (shape.cooperative) {
      attribute_.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
      attribute_.value.cooperative = 1;
    } else {
      attribute_.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
      attribute_.value.clusterDim = {static_cast<unsigned>(shape.cluster), 1, 1};
    }
  }
  Configuration(const Configuration&) = delete;
  Configuration& operator=(const Configuration&) = delete;

  const CUlaunchConfig* get() const { return &config_; }

 private:
  CUlaunchAttribute attribute_{};
  CUlaunchConfig config_;
};

// While the trial runs, the entry holds the verdict for a process that does not survive it.
std::string hold_trial(const Trial& trial, const LockedEntry& entry, CUstream stream) {
  TENTER_CUDA(cuStreamSynchronize, stream);  // An earlier error is not these kernels' fault.
  entry.write("a process ended while it ran them");
  std::string verdict;
  try {
    verdict = trial().value_or(kPassed);
  } catch (const std::exception&) {
    // An error that a kernel has caused sticks to the context. A refused launch does not.
    const CUresult status = driver().cuStreamSynchronize(stream);
    if (status == CUDA_SUCCESS) {
      entry.write(std::nullopt);
      throw;
    }
    verdict = c10::str("they stopped the GPU with CUDA error ", status,
                       ", which a process has to restart from");
  }
  entry.write(verdict);
  return verdict;
}

}  // namespace

GpuKernels::GpuKernels(const Card& card, const std::string& source)
    : card_(card), key_(compilation_key(source, card.properties.capability)) {
  const std::string image = DiskCache::for_user().get(
      key_, [&] { return compile(source, card.properties.capability).image; });
  const InContext context(card_.context);
  try {
    TENTER_CUDA(cuModuleLoadData, &module_, image.c_str());
  } catch (const UnavailableNow&) {
    throw;
  } catch (const Unavailable& error) {
    throw Unavailable(c10::str(error.what(), " on code from ", compiler_name(), " (",
                               card_.description, "); a newer driver may load it"));
  }
}

void GpuKernels::launch(const std::string& name, const LaunchShape& shape,
                        std::span<const std::byte> parameter) {
  const InContext context(card_.context);
  std::array<void*, 1> parameters{const_cast<std::byte*>(parameter.data())};
  TENTER_CUDA(cuLaunchKernelEx, Configuration(shape, current_stream(card_.index)).get(),
              function(name, shape), parameters.data(), nullptr);
}

int GpuKernels::capacity(const std::string& name, const LaunchShape& shape) {
  const InContext context(card_.context);
  int count = 0;
  if (shape.cluster > 1) {
    TENTER_CUDA(cuOccupancyMaxActiveClusters, &count, function(name, shape),
                Configuration(shape, nullptr).get());
    return count * shape.cluster;
  }
  TENTER_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function(name, shape),
              shape.threads, shape.shared_bytes);
  return count * card_.properties.multiprocessors;
}

Fault GpuKernels::check(absl::FunctionRef<Trial()> make_trial) {
  const InContext context(card_.context);
  const LockedEntry entry = DiskCache::for_user().lock(card_.uuid + card_.description + key_);
  std::optional<std::string> verdict = entry.read();
  if (!verdict) verdict = hold_trial(make_trial(), entry, current_stream(card_.index));
  if (verdict == kPassed) return std::nullopt;
  return c10::str(*verdict, " (", card_.description, ", ", compiler_name(), ")",
                  entry.path().empty()
                      ? ""
                      : c10::str(". To check them again, delete ", entry.path().string()));
}

// A kernel that uses shared memory may use all of it.
CUfunction GpuKernels::function(const std::string& name, const LaunchShape& shape) {
  const std::scoped_lock lock(mutex_);
  if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
  CUfunction loaded = nullptr;
  TENTER_CUDA(cuModuleGetFunction, &loaded, module_, ("tenter_" + name).c_str());
  if (shape.shared_bytes > 0) {
    TENTER_CUDA(cuFuncSetAttribute, loaded, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                static_cast<int>(card_.properties.shared_bytes));
  }
  return functions_[name] = loaded;
}

}  // namespace tenter::cuda
