// A few rows by a few vectors of a matrix product, summed in registers.
#if defined(TENTER_CPU_TILE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_TILE_INL_H
#undef TENTER_CPU_TILE_INL_H
#else
#define TENTER_CPU_TILE_INL_H
#endif

#include <algorithm>
#include <type_traits>

#include "cells/cpu/product_kernels.h"
#include "cells/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(*-avoid-c-arrays): std::array drops a vector type's alignment attributes.
template <class T, int kRows, int kVectors>
class Tile {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  static constexpr int kSums = kRows * kVectors;
  // Two multiply-adds a cycle at a latency of 4 need 8 independent sums, so a small tile splits its
  // depth among several sets of them.
  static constexpr int kSets = kSums >= 8 ? 1 : 2 + (kSums < 4 ? 2 : 0);

 public:
  static constexpr int kUnrolled = 4;  // The rows of b in one round.

  HWY_INLINE Tile() {
    HWY_UNROLL(24)
    for (int i = 0; i < kSets * kSums; ++i) sums_[i] = hn::Zero(D());
  }

  // Adds a * b. Unless `ahead` is null, asks for the memory that many numbers past b's as it goes.
  template <class Ahead>
  HWY_INLINE void add_product(Matrix<T> a, Matrix<T> b, int64_t depth, Ahead ahead) {
    for (int64_t rounds = depth / kUnrolled; rounds > 0; --rounds, a = a.at(0, kUnrolled)) {
      if constexpr (std::is_integral_v<Ahead>) {
        // As a number, because it may lie outside the weight.
        const uintptr_t wanted = reinterpret_cast<uintptr_t>(b.data) + (ahead * sizeof(T));
        __builtin_prefetch(reinterpret_cast<void*>(wanted), 0, 2);  // NOLINT(*-no-int-to-ptr)
      }
      HWY_UNROLL(4)
      for (int i = 0; i < kUnrolled; ++i, b = b.at(1)) {
        multiply_add(a.at(0, i), b.data, &sums_[i % kSets * kSums]);
      }
    }
    HWY_UNROLL(1)
    for (int64_t left = depth % kUnrolled; left > 0; --left, a = a.at(0, 1), b = b.at(1)) {
      multiply_add(a, b.data, sums_);
    }
    HWY_UNROLL(12)
    for (int i = kSums; i < kSets * kSums; ++i) sums_[i % kSums] = sums_[i % kSums] + sums_[i];
  }

  // The addend comes last: a large one would round away part of every term. It may be null, or
  // `out`.
  HWY_INLINE void store(Matrix<T> out, Matrix<T> addend) {
    if (addend.data != nullptr) {
      HWY_UNROLL(24)
      for (int i = 0; i < kSums; ++i) sums_[i] = sums_[i] + hn::LoadU(D(), address(addend, i));
    }
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) hn::StoreU(sums_[i], D(), address(out, i));
  }

 private:
  // Emits nothing. Unless an operand outlives its multiply-add, GCC puts the sum in its register,
  // and then shuffles the sums between registers and the stack.
  static HWY_INLINE void keep([[maybe_unused]] V vector) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
    asm volatile("" : : "v"(vector.raw));
#endif
  }

  static HWY_INLINE T* address(Matrix<T> matrix, int sum) {
    return matrix.at(sum / kVectors).data + (sum % kVectors * kLanes);
  }

  // The shorter side stays in registers.
  static HWY_INLINE void multiply_add(Matrix<T> a, const T* b, V* sums) {
    constexpr bool kHoldsB = kVectors <= kRows;
    constexpr int kShort = std::min(kRows, kVectors);
    const auto load = [&](bool from_b, int i) HWY_ATTR {
      return from_b ? hn::LoadU(D(), b + (i * kLanes)) : hn::Set(D(), *a.at(i).data);
    };
    V held[kShort];
    HWY_UNROLL(4)
    for (int h = 0; h < kShort; ++h) held[h] = load(kHoldsB, h);
    HWY_UNROLL(12)
    for (int i = 0; i < kSums / kShort; ++i) {
      const V passing = load(!kHoldsB, i);
      HWY_UNROLL(4)
      for (int h = 0; h < kShort; ++h) {
        V& sum = sums[kHoldsB ? (i * kVectors) + h : (h * kVectors) + i];
        sum = hn::MulAdd(held[h], passing, sum);
        keep(sum);
      }
      if (kRows > 1) keep(passing);
    }
    HWY_UNROLL(4)
    for (const V& vector : held) keep(vector);
  }

  V sums_[kSets * kSums];
};
// NOLINTEND(*-avoid-c-arrays)

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
