// The Kernels that are a module on a real GPU.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <mutex>
#include <string>

#include "cells/cuda/driver/card.h"

namespace tenter::cuda {

class GpuKernels final : public Kernels {
 public:
  // Compiles, unless the cache has the result.
  GpuKernels(const Card& card, const std::string& source);

  void launch(const std::string& name, const LaunchShape& shape,
              std::span<const std::byte> parameter) override;
  int capacity(const std::string& name, const LaunchShape& shape) override;
  Fault check(absl::FunctionRef<Trial()> make_trial) override;

 private:
  CUfunction function(const std::string& name, const LaunchShape& shape);

  const Card& card_;
  std::string key_;
  CUmodule module_ = nullptr;
  std::mutex mutex_;
  absl::flat_hash_map<std::string, CUfunction> functions_;
};

}  // namespace tenter::cuda
