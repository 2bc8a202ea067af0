#include "cells/cpu/targets.h"

// Highway includes this file again for each instruction set, so the order below matters.
// clang-format off
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cells/cpu/strided_kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "cells/cpu/reduce-inl.h"
#include "cells/cpu/strided-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTNEXTLINE(misc-use-internal-linkage): kernels.cpp calls it.
void list_strided(RowKernels<float>& floats, RowKernels<double>& doubles) {
  Strided<float>::list(floats);
  Strided<double>::list(doubles);
  Reductions<float>::list(floats);
  Reductions<double>::list(doubles);
}

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
