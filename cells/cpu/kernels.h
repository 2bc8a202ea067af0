// The SIMD kernels, compiled for several instruction sets. Highway picks one at run time.
#pragma once

#include <tuple>

#include "cells/cpu/product_kernels.h"
#include "cells/cpu/row_kernels.h"

namespace tenter::cpu {

template <class T>
struct Kernels : ProductKernels<T>, RowKernels<T> {
  bool has_avx2 = false;  // The processor has, so it can run machine code too.
};

using KernelSets = std::tuple<Kernels<float>, Kernels<double>>;
const KernelSets& best_kernel_sets();

template <class T>
const Kernels<T>& best_kernels() {
  return std::get<Kernels<T>>(best_kernel_sets());
}

}  // namespace tenter::cpu
