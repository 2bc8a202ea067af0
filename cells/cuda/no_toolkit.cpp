#include "cells/cuda/target.h"

namespace tenter::cuda {

std::shared_ptr<Device> open_gpu(int /*index*/) {
  throw Unavailable(
      "tenter was built without CUDA; build it with TENTER_CUDA on, where CMake finds cuda.h and "
      "nvrtc.h");
}

}  // namespace tenter::cuda
