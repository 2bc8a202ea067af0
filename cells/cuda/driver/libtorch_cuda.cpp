#include "cells/cuda/driver/libtorch_cuda.h"

#include <string>

#include "cells/cuda/driver/library.h"

namespace tenter::cuda {
namespace {

// From cublas_api.h and library_types.h, which the build does not otherwise need.
constexpr int kCudaReal32 = 0;
constexpr int kComputeFastTf32 = 77;
constexpr int kDefaultAlgorithm = -1;
constexpr int kAllocationFailed = 3;
using GemmEx = int(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                   const void* alpha, const void* a, int a_type, int lda, const void* b, int b_type,
                   int ldb, const void* beta, void* c, int c_type, int ldc, int compute_type,
                   int algorithm);

template <class Signature>
Signature* from_libtorch(const char* name) {
  Signature* function = nullptr;
  find_function(function, "libtorch_cuda.so", name);
  return function;
}

}  // namespace

CUstream current_stream(int device) {
  static const auto get =
      from_libtorch<int32_t(int32_t, void**)>("aoti_torch_get_current_cuda_stream");
  void* stream = nullptr;
  if (get(device, &stream) != 0) {
    throw Unavailable("LibTorch has no stream on cuda:" + std::to_string(device));
  }
  return static_cast<CUstream>(stream);
}

void cublas_multiply_in_tf32(const Gemm& gemm) {
  static const auto get = from_libtorch<int32_t(void**)>("torch_get_current_cuda_blas_handle");
  static const auto gemm_ex = from_libtorch<GemmEx>("cublasGemmEx");
  void* handle = nullptr;
  if (get(&handle) != 0) throw UnavailableNow("LibTorch could not make a cuBLAS handle");
  const float alpha = 1;
  const float beta = gemm.accumulate ? 1 : 0;
  // cuBLAS is column-major, so to it this is transpose(result) = transpose(right) *
  // transpose(left).
  const auto& [a, b] = std::pair(gemm.right, gemm.left);
  const int status = gemm_ex(handle, a.column_major ? 1 : 0, b.column_major ? 1 : 0, gemm.columns,
                             gemm.rows, gemm.depth, &alpha, a.data, kCudaReal32, a.stride, b.data,
                             kCudaReal32, b.stride, &beta, gemm.result, kCudaReal32,
                             gemm.result_stride, kComputeFastTf32, kDefaultAlgorithm);
  if (status == kAllocationFailed) throw UnavailableNow("cuBLAS is out of memory");
  if (status != 0) throw Unavailable("cublasGemmEx failed with status " + std::to_string(status));
}

}  // namespace tenter::cuda
