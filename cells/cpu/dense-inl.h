// Element-wise operations on neighbouring columns.
#if defined(TENTER_CPU_DENSE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_DENSE_INL_H
#undef TENTER_CPU_DENSE_INL_H
#else
#define TENTER_CPU_DENSE_INL_H
#endif

#include "cells/cpu/formulas-inl.h"
#include "cells/cpu/row_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <class T>
struct Dense {
  using B = typename Math<T>::B;
  using D = typename Vectors<T>::D;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;

  static HWY_INLINE B load_bundle(const T* from) {
    B bundle;
    HWY_UNROLL(4)
    for (int i = 0; i < B::kVectors; ++i) bundle.vectors[i] = hn::LoadU(D(), from + (i * kLanes));
    return bundle;
  }

  static HWY_INLINE void store_bundle(const B& bundle, T* to) {
    HWY_UNROLL(4)
    for (int i = 0; i < B::kVectors; ++i) hn::StoreU(bundle.vectors[i], D(), to + (i * kLanes));
  }

  // Most calls are short, so this does nothing for a next row until there is one.
  template <ir::Op kOp>
  static void elementwise(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    constexpr int kArity = info(kOp).arity;
    const Place& in_a = instruction.in[0];
    const Place& in_b = instruction.in[kArity > 1 ? 1 : 0];
    const Place& in_c = instruction.in[kArity > 2 ? 2 : 0];
    const T* a = frame[in_a].data;
    const T* b = frame[in_b].data;
    const T* c = frame[in_c].data;
    T* out = frame[instruction.out].data;
    const int64_t width = instruction.width;
    for (;;) {
      int64_t i = 0;
      if constexpr (requires(B x) { Formulas<T>::of(Tag<kOp>(), x, x, x); }) {
        constexpr int64_t kWidth = B::kVectors * kLanes;
        // With the splat in the condition, GCC sets up no constants that one round would not repay.
        for (; i + kWidth - kLanes < width && !instruction.reads_splat; i += kWidth) {
          store_bundle(Formulas<T>::of(Tag<kOp>(), load_bundle(a + i), load_bundle(b + i),
                                       load_bundle(c + i)),
                       out + i);
        }
      }
      for (; i < width; i += kLanes) {
        // A splat masks the column away, which costs less than a branch.
        const auto load = [&](const T* row, const Place& place) HWY_ATTR {
          return hn::LoadU(D(), row + (i & (int64_t{place.splat} - 1)));
        };
        hn::StoreU(Formulas<T>::of(Tag<kOp>(), load(a, in_a), load(b, in_b), load(c, in_c)), D(),
                   out + i);
      }
      if (--rows == 0) return;
      a += frame[in_a].row;
      b += frame[in_b].row;
      c += frame[in_c].row;
      out += frame[instruction.out].row;
    }
  }

  static void list(RowKernels<T>& kernels) {
#define TENTER_OP(Name, ...) \
  kernels.row_wise[dense_kernel(ir::Op::k##Name)] = &elementwise<ir::Op::k##Name>;
#include "cells/ir/ops.def"
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
