// The Device that is a real GPU.
#include <absl/container/flat_hash_map.h>

#include <array>
#include <map>
#include <mutex>

#include "cells/cuda/driver/api.h"
#include "cells/cuda/driver/compiler.h"
#include "cells/cuda/driver/disk_cache.h"
#include "cells/cuda/driver/replay.h"
#include "cells/cuda/target.h"

namespace tenter::cuda {
namespace {

struct Place {
  int index = 0;
  CUcontext context = nullptr;
  Properties properties;
};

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

class GpuKernels final : public Kernels {
 public:
  GpuKernels(const Place& place, const std::string& cubin) : place_(place) {
    const InContext context(place_.context);
    TENTER_CUDA(cuModuleLoadData, &module_, cubin.data());
  }

  void launch(const std::string& name, const LaunchShape& shape,
              std::span<const std::byte> parameter) override {
    const InContext context(place_.context);
    std::array<void*, 1> parameters{const_cast<std::byte*>(parameter.data())};
    TENTER_CUDA(cuLaunchKernelEx, Configuration(shape, current_stream(place_.index)).get(),
                function(name, shape), parameters.data(), nullptr);
  }

  int capacity(const std::string& name, const LaunchShape& shape) override {
    const InContext context(place_.context);
    int count = 0;
    if (shape.cluster > 1) {
      TENTER_CUDA(cuOccupancyMaxActiveClusters, &count, function(name, shape),
                  Configuration(shape, nullptr).get());
      return count * shape.cluster;
    }
    TENTER_CUDA(cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function(name, shape),
                shape.threads, shape.shared_bytes);
    return count * place_.properties.multiprocessors;
  }

 private:
  // The first use of a kernel with shared memory is capacity(), which asks for all of it.
  CUfunction function(const std::string& name, const LaunchShape& shape) {
    const std::scoped_lock lock(mutex_);
    if (const auto found = functions_.find(name); found != functions_.end()) return found->second;
    CUfunction loaded = nullptr;
    TENTER_CUDA(cuModuleGetFunction, &loaded, module_, name.c_str());
    if (shape.shared_bytes > 0) {
      TENTER_CUDA(cuFuncSetAttribute, loaded, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                  static_cast<int>(place_.properties.shared_bytes));
    }
    return functions_[name] = loaded;
  }

  const Place& place_;
  CUmodule module_ = nullptr;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, CUfunction> functions_;
};

class Gpu final : public Device {
 public:
  explicit Gpu(int index) : place_{index}, replayer_(index) {
    CUdevice device = 0;
    TENTER_CUDA(cuInit, 0);
    TENTER_CUDA(cuDeviceGet, &device, index);
    TENTER_CUDA(cuDevicePrimaryCtxRetain, &place_.context, device);
    const auto attribute = [&](CUdevice_attribute which) {
      int value = 0;
      TENTER_CUDA(cuDeviceGetAttribute, &value, which, device);
      return value;
    };
    place_.properties = {
        .capability = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                      attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .cooperative = attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0};
  }

  const Properties& properties() const override { return place_.properties; }

  Kernels& load(const std::string& source) override {
    const std::scoped_lock lock(mutex_);
    if (const auto found = modules_.find(source); found != modules_.end()) return found->second;
    const int capability = place_.properties.capability;
    const std::string cubin = DiskCache::for_user().get(
        compilation_key(source, capability), [&] { return compile(source, capability).cubin; });
    return modules_.try_emplace(source, place_, cubin).first->second;
  }

  void repeat(int64_t count, absl::FunctionRef<void()> launches) override {
    const InContext context(place_.context);
    replayer_.repeat(count, launches);
  }

 private:
  Place place_;
  Replayer replayer_;
  std::mutex mutex_;
  std::map<std::string, GpuKernels> modules_;
};

}  // namespace

std::shared_ptr<Device> open_gpu(int index) {
  static std::mutex mutex;
  // Never destroyed: at exit the driver may have gone first.
  static auto* const gpus = new std::map<int, std::shared_ptr<Gpu>>;
  const std::scoped_lock lock(mutex);
  std::shared_ptr<Gpu>& gpu = (*gpus)[index];
  if (!gpu) gpu = std::make_shared<Gpu>(index);
  return gpu;
}

}  // namespace tenter::cuda
