#include "cells/cpu/kernels.h"

// Kernels keep vectors in arrays, which scalable vectors cannot be. Each other instruction set is
// left out if it adds nothing to floating-point work over the one below it.
#include <hwy/base.h>
#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3)
#elif HWY_ARCH_ARM
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif

// Highway includes this file again for each instruction set, so the order below matters.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cells/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cells/cpu/copy-inl.h"
#include "cells/cpu/product-inl.h"
#include "cells/cpu/rows-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {
namespace {

template <class T>
Kernels<T> list_kernels() {
  Kernels<T> kernels{.copy = &Copies<T, false>::copy, .add = &Copies<T, true>::copy};
  Rows<T>::list(kernels);
  Products<T>::list(kernels);
  return kernels;
}

const KernelSets* kernel_sets() {
  static const KernelSets sets{list_kernels<float>(), list_kernels<double>()};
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
