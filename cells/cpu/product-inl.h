// Register-blocked matrix products.
#if defined(TENTER_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_PRODUCT_INL_H
#undef TENTER_CPU_PRODUCT_INL_H
#else
#define TENTER_CPU_PRODUCT_INL_H
#endif

#include <algorithm>
#include <utility>

#include "cells/cpu/kernels.h"
#include "cells/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// A tile of r rows by v vectors needs r * v sums, v vectors of b and one broadcast of a. So 6 x 4
// fills 29 of 32 registers and 6 x 2 fills 15 of 16, and both load less than once per multiply-add.
// Two multiply-adds a cycle at a latency of 4 need 8 independent sums, so a smaller tile splits
// its depth among several sets of sums.
template <class T>
struct Products {
  using D = typename Math<T>::D;
  using V = typename Math<T>::V;
  static constexpr int64_t kLanes = Math<T>::kLanes;
  static constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 != 0 || sizeof(V) == 64;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = kHas32Registers ? 4 : 2;
  static constexpr int kSumsInFlight = 8;

  // NOLINTBEGIN(*-avoid-c-arrays): std::array drops a vector type's alignment attributes.
  template <int kRows, int kVectors>
  static HWY_INLINE void multiply_add(const T* a, int64_t a_row, const T* b,
                                      V (&sums)[kRows][kVectors]) {
    V b_vectors[kVectors];
    HWY_UNROLL(4)
    for (int v = 0; v < kVectors; ++v) b_vectors[v] = hn::LoadU(D(), b + (v * kLanes));
    HWY_UNROLL(6)
    for (int r = 0; r < kRows; ++r) {
      const V a_vector = hn::Set(D(), a[r * a_row]);
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v)
        sums[r][v] = hn::MulAdd(a_vector, b_vectors[v], sums[r][v]);
    }
  }

  template <int kRows, int kVectors>
  static void tile(const PanelProduct<T>& product, int64_t first_row, int64_t first_column) {
    constexpr int kSets = std::max(1, kSumsInFlight / (kRows * kVectors));
    V sums[kSets][kRows][kVectors];
    HWY_UNROLL(24)
    for (int i = 0; i < kSets * kRows * kVectors; ++i) {
      sums[i / (kRows * kVectors)][i / kVectors % kRows][i % kVectors] = hn::Zero(D());
    }

    const Matrix<T> a = product.a.at(first_row);
    const Matrix<T> b = product.b.at(0, first_column);
    const T* a_column = a.data;
    const T* b_row = b.data;
    int64_t left = product.depth;
    for (; left >= kSets; left -= kSets) {
      HWY_UNROLL(8)
      for (int set = 0; set < kSets; ++set, a_column += a.column, b_row += b.row) {
        multiply_add(a_column, a.row, b_row, sums[set]);
      }
    }
    for (; left > 0; --left, a_column += a.column, b_row += b.row) {
      multiply_add(a_column, a.row, b_row, sums[0]);
    }

    const Matrix<T> addend = product.addend;
    const Matrix<T> out = product.out;
    HWY_UNROLL(24)
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int64_t row = first_row + (i / kVectors);
      const int64_t column = first_column + (i % kVectors * kLanes);
      V sum = sums[0][i / kVectors][i % kVectors];
      HWY_UNROLL(8)
      for (int set = 1; set < kSets; ++set) sum = sum + sums[set][i / kVectors][i % kVectors];
      if (addend.data != nullptr) sum = sum + hn::LoadU(D(), addend.at(row).data + column);
      hn::StoreU(sum, D(), out.at(row).data + column);
    }
  }
  // NOLINTEND(*-avoid-c-arrays)

  template <int... kIndex>
  static constexpr auto list_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&tile<(kIndex / kTileVectors) + 1, (kIndex % kTileVectors) + 1>...};
  }

  static void panel(const PanelProduct<T>& product) {
    static constexpr auto kTiles =
        list_tiles(std::make_integer_sequence<int, kTileRows * kTileVectors>());
    for (int64_t column = 0; column < product.columns; column += kTileVectors * kLanes) {
      const int64_t vectors =
          std::min<int64_t>(kTileVectors, (product.columns - column + kLanes - 1) / kLanes);
      for (int64_t row = 0; row < product.rows;) {
        // The last two tiles share their rows evenly: a thin tile is bound by loads.
        const int64_t left = product.rows - row;
        const int64_t rows =
            left <= kTileRows ? left : std::min<int64_t>(kTileRows, (left + 1) / 2);
        kTiles[((rows - 1) * kTileVectors) + vectors - 1](product, row, column);
        row += rows;
      }
    }
  }

  static void list(Kernels<T>& kernels) {
    kernels.panel_columns = round_up(kTileVectors * kLanes, kColumnAlignment);
    kernels.product = &panel;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
