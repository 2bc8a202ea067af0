// Generated source, compiled for the host.
#pragma once

#include <random>
#include <string>

#include "cells/cuda/device.h"

namespace tenter::testing {

class HostKernels {
 public:
  explicit HostKernels(const std::string& source);

  // Its launch bound, and the size of its parameter.
  int threads_of(const std::string& kernel) const;
  int parameter_bytes_of(const std::string& kernel) const;

  // It may touch the tensors of the CUDA device with that index, or with -1, the CPU's.
  void run(const std::string& kernel, const cuda::LaunchShape& shape, const void* parameter,
           std::mt19937& random, int device = -1) const;

 private:
  void* find(const std::string& symbol) const;

  void* library_;
};

// Without the bits that TF32 lacks.
float to_tf32(float value);

}  // namespace tenter::testing
