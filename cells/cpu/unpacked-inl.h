// Products with a weight as its owner has it. For a few rows, packing would cost more than it
// saves.
#if defined(TENTER_CPU_UNPACKED_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_UNPACKED_INL_H
#undef TENTER_CPU_UNPACKED_INL_H
#else
#define TENTER_CPU_UNPACKED_INL_H
#endif

#include <algorithm>

#include "cells/cpu/product_kernels.h"
#include "cells/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(*-avoid-c-arrays): std::array drops a vector type's alignment attributes.
template <class T>
struct UnpackedProducts {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  static constexpr int kAtOnce = 8;  // Independent sums, to hide the latency of a multiply-add.

  // For kCount columns of a weight whose columns are contiguous.
  template <int kCount>
  static void add_dots(T* out, const T* a, Matrix<T> weight, int64_t depth) {
    V sums[kCount];
    HWY_UNROLL(8)
    for (V& sum : sums) sum = hn::Zero(D());
    int64_t k = 0;
    for (; k + kLanes <= depth; k += kLanes) {
      const V factors = hn::LoadU(D(), a + k);
      HWY_UNROLL(8)
      for (int i = 0; i < kCount; ++i)
        sums[i] = hn::MulAdd(factors, hn::LoadU(D(), weight.at(0, i).data + k), sums[i]);
    }
    // One by one, the last terms would each round the whole sum. Their vector overlaps the one
    // before.
    if (k > 0 && k < depth) {
      const auto is_counted = hn::FirstN(D(), k + kLanes - depth);
      const V factors = hn::LoadU(D(), a + depth - kLanes);
      HWY_UNROLL(8)
      for (int i = 0; i < kCount; ++i) {
        const V weights = hn::LoadU(D(), weight.at(0, i).data + depth - kLanes);
        sums[i] = hn::IfThenElse(is_counted, sums[i], hn::MulAdd(factors, weights, sums[i]));
      }
      k = depth;
    }
    HWY_UNROLL(8)
    for (int i = 0; i < kCount; ++i) {
      T sum = hn::GetLane(hn::SumOfLanes(D(), sums[i]));
      HWY_UNROLL(1)
      for (int64_t rest = k; rest < depth; ++rest) sum += a[rest] * weight.at(0, i).data[rest];
      out[i] += sum;
    }
  }

  // For kCount rows of a weight whose rows are contiguous.
  template <int kCount>
  static void add_scaled_rows(T* out, const T* a, Matrix<T> weight, int64_t columns) {
    V factors[kCount];
    HWY_UNROLL(8)
    for (int i = 0; i < kCount; ++i) factors[i] = hn::Set(D(), a[i]);
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      V sum = hn::Zero(D());
      HWY_UNROLL(8)
      for (int i = 0; i < kCount; ++i)
        sum = hn::MulAdd(factors[i], hn::LoadU(D(), weight.at(i).data + column), sum);
      hn::StoreU(sum + hn::LoadU(D(), out + column), D(), out + column);
    }
    HWY_UNROLL(1)
    for (; column < columns; ++column) {
      T sum = 0;
      for (int i = 0; i < kCount; ++i) sum += a[i] * weight.at(i).data[column];
      out[column] += sum;
    }
  }

  // Each piece of the weight serves all rows while it is in the L1 cache.
  static void add_product(Matrix<T> out, Matrix<T> a, Matrix<T> weight, int64_t rows, int64_t depth,
                          int64_t columns) {
    const bool by_columns = weight.row == 1;
    const int64_t pieces = by_columns ? columns : depth;
    for (int64_t i = 0; i < pieces;) {
      const bool is_whole = i + kAtOnce <= pieces;
      for (int64_t row = 0; row < rows; ++row) {
        if (by_columns) {
          (is_whole ? add_dots<kAtOnce> : add_dots<1>)(out.at(row, i).data, a.at(row).data,
                                                       weight.at(0, i), depth);
        } else {
          (is_whole ? add_scaled_rows<kAtOnce> : add_scaled_rows<1>)(out.at(row).data,
                                                                     a.at(row, i).data,
                                                                     weight.at(i), columns);
        }
      }
      i += is_whole ? kAtOnce : 1;
    }
  }
};
// NOLINTEND(*-avoid-c-arrays)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
