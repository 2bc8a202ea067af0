#include "cells/cpu/targets.h"

// Highway includes this file again for each instruction set, so the order below matters.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cells/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cells/cpu/indexing.h"
#include "cells/cpu/kernels.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// Each has a file of its own, so that they compile side by side.
void list_products(ProductKernels<float>& floats, ProductKernels<double>& doubles);
void list_dense(RowKernels<float>& floats, RowKernels<double>& doubles);
void list_strided(RowKernels<float>& floats, RowKernels<double>& doubles);

namespace {

KernelSets list_kernels() {
  KernelSets sets;
  auto& [floats, doubles] = sets;
  list_products(floats, doubles);
  list_dense(floats, doubles);
  list_strided(floats, doubles);
  list_indexing(floats, doubles);
#if HWY_ARCH_X86_64 && HWY_TARGET <= HWY_AVX2
  floats.instruction_set = doubles.instruction_set =
      HWY_TARGET == HWY_AVX2 ? InstructionSet::kAvx2 : InstructionSet::kAvx512;
#endif
  return sets;
}

const KernelSets* kernel_sets() {
  static const KernelSets sets = list_kernels();
  return &sets;
}

}  // namespace
}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tenter::cpu {

HWY_EXPORT(kernel_sets);

const KernelSets& best_kernel_sets() { return *HWY_DYNAMIC_DISPATCH(kernel_sets)(); }

}  // namespace tenter::cpu
#endif
