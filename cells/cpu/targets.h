// The instruction sets that the kernels are compiled for. Include it before any other of Highway.
#pragma once

#include <hwy/base.h>

// Kernels keep vectors in arrays, which scalable vectors cannot be. Each other instruction set is
// left out if it adds nothing to floating-point work over the one below it.
#if HWY_ARCH_X86
#define HWY_DISABLED_TARGETS ((HWY_AVX3 - 1) | HWY_SSSE3)
#elif HWY_ARCH_ARM
#define HWY_DISABLED_TARGETS (HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128)
#endif
