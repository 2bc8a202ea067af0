// The SIMD kernels, compiled for several instruction sets. Highway picks one at run time.
#pragma once

#include <tuple>

#include "cells/cpu/code_target.h"
#include "cells/cpu/product_kernels.h"
#include "cells/cpu/row_kernels.h"

namespace tenter::cpu {

template <class T>
struct Kernels : ProductKernels<T>, RowKernels<T> {
  InstructionSet instruction_set = InstructionSet::kNone;  // For machine code beside them.
};

using KernelSets = std::tuple<Kernels<float>, Kernels<double>>;
const KernelSets& best_kernel_sets();

template <class T>
const Kernels<T>& best_kernels() {
  return std::get<Kernels<T>>(best_kernel_sets());
}

}  // namespace tenter::cpu
