// Copies and the cheapest element-wise operations, on loads with strides.
#if defined(TENTER_CPU_STRIDED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_STRIDED_INL_H
#undef TENTER_CPU_STRIDED_INL_H
#else
#define TENTER_CPU_STRIDED_INL_H
#endif

#include <algorithm>
#include <utility>

#include "cells/cpu/copy-inl.h"
#include "cells/cpu/formulas-inl.h"
#include "cells/cpu/row_kernels.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <class T>
struct Strided {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  static constexpr int kUnrolled = std::min<int>(2, kColumnAlignment / kLanes);

  // A line's last vector may run over into the next line, which is written after it.
  template <ir::Op kOp, unsigned kSplats>
  static HWY_INLINE void plane(const Instruction& instruction, T* out, const T* a, const T* b,
                               const T* c) {
    constexpr int kArity = info(kOp).arity;
    const int64_t width = instruction.columns.size;
    const int64_t stride_a = instruction.lines.stride.in[0];
    const int64_t stride_b = instruction.lines.stride.in[1];
    const int64_t stride_c = instruction.lines.stride.in[2];
    for (int lines = instruction.lines.size; lines > 0; --lines) {
      const V splat_a = hn::Set(D(), *a);
      const V splat_b = kArity > 1 ? hn::Set(D(), *b) : splat_a;
      const V splat_c = kArity > 2 ? hn::Set(D(), *c) : splat_a;
      int64_t i = 0;
      do {
        HWY_UNROLL(2)
        for (int vector = 0; vector < kUnrolled; ++vector, i += kLanes) {
          const V x = (kSplats & 1U) != 0 ? splat_a : hn::LoadU(D(), a + i);
          const V y = kArity < 2 || (kSplats & 2U) != 0 ? splat_b : hn::LoadU(D(), b + i);
          const V z = kArity < 3 || (kSplats & 4U) != 0 ? splat_c : hn::LoadU(D(), c + i);
          hn::StoreU(Formulas<T>::of(Tag<kOp>(), x, y, z), D(), out + i);
        }
      } while (i < width);
      out += width;
      a += stride_a;
      b += stride_b;
      c += stride_c;
    }
  }

  template <ir::Op kOp, unsigned kSplats>
  static void elementwise(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int index = 0; index < instruction.planes; ++index) {
        const Offsets start = instruction.start_of(index);
        const auto in = [&](int i) { return frame[instruction.in[i]].at(row, start.in[i]).data; };
        plane<kOp, kSplats>(instruction, frame[instruction.out].at(row, start.out).data, in(0),
                            in(1), in(2));
      }
    }
  }

  static void copy(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Matrix<T> in = frame[instruction.in[0]];
    const Matrix<T> out = frame[instruction.out];
    const Loop& lines = instruction.lines;
    const Loop& columns = instruction.columns;
    if (lines.size == 1 && columns.stride.in[0] == 1) {
      return Copies<T, false>::by_rows(out, in, rows, columns.size);
    }
    for (int64_t row = 0; row < rows; ++row) {
      for (int index = 0; index < instruction.planes; ++index) {
        const Offsets start = instruction.start_of(index);
        Copies<T, false>::copy(
            {out.at(row, start.out).data, lines.stride.out},
            {in.at(row, start.in[0]).data, lines.stride.in[0], columns.stride.in[0]}, lines.size,
            columns.size);
      }
    }
  }

  template <size_t kIndex>
  static void list_one(RowKernels<T>& kernels) {
    constexpr ir::Op kOp = kStridedOps[kIndex / 8];
    constexpr unsigned kSplats = kIndex % 8;
    if constexpr (kSplats >> info(kOp).arity == 0) {
      kernels.row_wise[strided_kernel(kOp, kSplats)] = &elementwise<kOp, kSplats>;
    }
  }

  template <size_t... kIndex>
  static void list_all(RowKernels<T>& kernels, std::index_sequence<kIndex...> /*indices*/) {
    (list_one<kIndex>(kernels), ...);
  }

  static void list(RowKernels<T>& kernels) {
    list_all(kernels, std::make_index_sequence<8 * kStridedOps.size()>());
    kernels.row_wise[dense_kernel(ir::Op::kCat)] = &copy;
    kernels.copy = &Copies<T, false>::copy;
    kernels.add = &Copies<T, true>::copy;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
