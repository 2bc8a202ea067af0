// cublasGemmEx as cuBLAS documents it, for floats multiplied in TF32.
#include <algorithm>

#include "tests/cuda/emulator/host_kernels.h"
#include "tests/cuda/stand_in/state.h"

extern "C" int32_t torch_get_current_cuda_blas_handle(void** handle) {
  *handle = &tenter::stand_in::settings();
  return tenter::stand_in::settings().cublas_has_no_handle ? 1 : 0;
}

// Matrices are column-major: C[m, n] = alpha * op(A)[m, k] * op(B)[k, n] + beta * C.
extern "C" int cublasGemmEx(void* handle, int transpose_a, int transpose_b, int m, int n, int k,
                            const float* alpha, const float* a, int a_type, int lda, const float* b,
                            int b_type, int ldb, const float* beta, float* c, int c_type, int ldc,
                            int compute_type, int algorithm) {
  using namespace tenter::stand_in;
  constexpr int kInvalidValue = 7;
  const std::scoped_lock lock(mutex());
  if (handle != &settings() || context_stack().empty() || a_type != 0 || b_type != 0 ||
      c_type != 0 || compute_type != 77 || algorithm != -1 ||
      lda < std::max(1, transpose_a == 0 ? m : k) || ldb < std::max(1, transpose_b == 0 ? k : n) ||
      ldc < std::max(1, m)) {
    break_rule(CUDA_ERROR_INVALID_VALUE, "the arguments of cublasGemmEx");
    return kInvalidValue;
  }
  ++log().tf32_products;
  const auto at = [](const float* matrix, int transpose, int stride, ptrdiff_t i, ptrdiff_t j) {
    return tenter::testing::to_tf32(matrix[transpose == 0 ? i + (j * stride) : j + (i * stride)]);
  };
  for (ptrdiff_t j = 0; j < n; ++j) {
    for (ptrdiff_t i = 0; i < m; ++i) {
      float sum = settings().cublas_is_wrong ? 1 : 0;
      for (int p = 0; p < k; ++p)
        sum += at(a, transpose_a, lda, i, p) * at(b, transpose_b, ldb, p, j);
      float& result = c[i + (j * ldc)];
      result = (*alpha * sum) + (*beta == 0 ? 0 : *beta * result);
    }
  }
  return 0;
}
