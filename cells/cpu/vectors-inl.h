// The vector type of all kernels.
#if defined(TENTER_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_VECTORS_INL_H
#undef TENTER_CPU_VECTORS_INL_H
#else
#define TENTER_CPU_VECTORS_INL_H
#endif

#include <hwy/highway.h>

#include "cells/cpu/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Vectors {
  using D = hn::CappedTag<T, kColumnAlignment>;
  using V = hn::Vec<D>;
  static constexpr int64_t kLanes = hn::MaxLanes(D());
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
