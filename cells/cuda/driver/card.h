// One GPU, as the driver knows it.
#pragma once

#include <cuda.h>

#include <string>

#include "cells/cuda/device.h"

namespace tenter::cuda {

struct Card {
  // Throws Unavailable.
  explicit Card(int index);

  int index;
  CUcontext context = nullptr;  // The primary one, which LibTorch uses too.
  Properties properties;
  std::string description;  // Its model, and the versions of the driver, LibTorch and tenter.
  std::string uuid;
};

}  // namespace tenter::cuda
