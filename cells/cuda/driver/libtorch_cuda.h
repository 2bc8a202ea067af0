// What tenter needs of LibTorch's CUDA half. It goes through the stable C interface, so that one
// build serves LibTorch's CPU and CUDA editions. Both functions throw Unavailable.
#pragma once

#include <cuda.h>

#include "cells/cuda/device.h"

namespace tenter::cuda {

CUstream current_stream(int device);

// With LibTorch's cuBLAS handle for the current device, which is bound to the current stream.
void cublas_multiply_in_tf32(const Gemm& gemm);

}  // namespace tenter::cuda
