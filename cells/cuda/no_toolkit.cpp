#include "cells/cuda/target.h"

namespace tenter::cuda {

std::shared_ptr<Device> open_gpu(int /*index*/) {
  throw Unavailable(
      "tenter was built without the CUDA toolkit; build it where CMake finds NVRTC 12.1 or later");
}

}  // namespace tenter::cuda
