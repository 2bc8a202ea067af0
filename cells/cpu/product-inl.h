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
// its depth among several sets of sums. With three rows or fewer, a tile is wider instead.
template <class T>
struct Products {
  using D = typename Math<T>::D;
  using V = typename Math<T>::V;
  static constexpr int64_t kLanes = Math<T>::kLanes;
  static constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 != 0 || sizeof(V) == 64;
  static constexpr int kTileRows = 6;
  static constexpr int kTileVectors = kHas32Registers ? 4 : 2;
  static constexpr int kSumsInFlight = 8;

  static constexpr int kWidestTile = 12;

  static constexpr int64_t widest_tile(int64_t rows) {
    return std::min<int64_t>(kWidestTile, kTileVectors * std::max<int64_t>(1, kTileRows / rows));
  }
  // A wide tile comes only in multiples of the usual width.
  static constexpr bool has_tile(int rows, int vectors) {
    return vectors <= kTileVectors || (vectors % kTileVectors == 0 && vectors <= widest_tile(rows));
  }

  // NOLINTBEGIN(*-avoid-c-arrays): std::array drops a vector type's alignment attributes.
  template <int kRows, int kVectors>
  static HWY_INLINE void multiply_add(const T* a, int64_t a_row, const T* b,
                                      V (&sums)[kRows][kVectors]) {
    // The shorter side stays in registers.
    if constexpr (kVectors <= kTileVectors) {
      V b_vectors[kVectors];
      HWY_UNROLL(4)
      for (int v = 0; v < kVectors; ++v) b_vectors[v] = hn::LoadU(D(), b + (v * kLanes));
      HWY_UNROLL(6)
      for (int r = 0; r < kRows; ++r) {
        const V a_vector = hn::Set(D(), a[r * a_row]);
        HWY_UNROLL(4)
        for (int v = 0; v < kVectors; ++v) {
          sums[r][v] = hn::MulAdd(a_vector, b_vectors[v], sums[r][v]);
        }
      }
    } else {
      V a_vectors[kRows];
      HWY_UNROLL(3)
      for (int r = 0; r < kRows; ++r) a_vectors[r] = hn::Set(D(), a[r * a_row]);
      HWY_UNROLL(12)
      for (int v = 0; v < kVectors; ++v) {
        const V b_vector = hn::LoadU(D(), b + (v * kLanes));
        HWY_UNROLL(3)
        for (int r = 0; r < kRows; ++r) sums[r][v] = hn::MulAdd(a_vectors[r], b_vector, sums[r][v]);
      }
    }
  }

  // The part of the next panel that a tile asks for while it works. It may run past the end.
  struct Lookahead {
    uintptr_t address;
    int64_t step;  // For each two of the depth.
  };

  template <int kRows, int kVectors>
  static void tile(const PanelProduct<T>& product, int64_t first_row, int64_t first_column,
                   Lookahead ahead) {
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
    constexpr int kUnrolled = std::max(kSets, 2);
    for (; left >= kUnrolled; left -= kUnrolled) {
      if constexpr (kRows > 3) {
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        __builtin_prefetch(reinterpret_cast<const void*>(ahead.address += ahead.step), 0, 2);
      }
      HWY_UNROLL(8)
      for (int i = 0; i < kUnrolled; ++i, a_column += a.column, b_row += b.row) {
        multiply_add(a_column, a.row, b_row, sums[i % kSets]);
      }
    }
    for (; left > 0; --left, a_column += a.column, b_row += b.row) {
      multiply_add(a_column, a.row, b_row, sums[0]);
    }

    constexpr int kSums = kRows * kVectors;
    const auto sum = [&](int i, int set = 0) -> V& {
      return sums[set][i / kVectors][i % kVectors];
    };
    const auto address = [&](Matrix<T> matrix, int i) {
      return matrix.data + ((first_row + (i / kVectors)) * matrix.row) + first_column +
             (i % kVectors * kLanes);
    };
    HWY_UNROLL(8)
    for (int i = kSums; i < kSets * kSums; ++i) {
      sum(i % kSums) = sum(i % kSums) + sum(i % kSums, i / kSums);
    }
    if (const Matrix<T> addend = product.addend; addend.data != nullptr) {
      HWY_UNROLL(24)
      for (int i = 0; i < kSums; ++i) sum(i) = sum(i) + hn::LoadU(D(), address(addend, i));
    }
    const Matrix<T> out = product.out;
    HWY_UNROLL(24)
    for (int i = 0; i < kSums; ++i) hn::StoreU(sum(i), D(), address(out, i));
  }
  // NOLINTEND(*-avoid-c-arrays)

  using Tile = void (*)(const PanelProduct<T>&, int64_t, int64_t, Lookahead);

  template <int kRows, int kVectors>
  static constexpr Tile tile_or_null() {
    if constexpr (has_tile(kRows, kVectors)) {
      return &tile<kRows, kVectors>;
    } else {
      return nullptr;
    }
  }

  template <int... kIndex>
  static constexpr auto list_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{tile_or_null<(kIndex / kWidestTile) + 1, (kIndex % kWidestTile) + 1>()...};
  }

  static void panel(const PanelProduct<T>& product) {
    static constexpr auto kTiles =
        list_tiles(std::make_integer_sequence<int, kTileRows * kWidestTile>());
    static constexpr std::array kWidest{widest_tile(1), widest_tile(2), widest_tile(3),
                                        widest_tile(4)};
    static constexpr auto kEvenRows = [] {
      std::array<int64_t, size_t{kTileRows} * kTileRows> rows{};
      for (int64_t left = 1; left < std::ssize(rows); ++left) {
        rows[left] = divide_up(left, divide_up(left, kTileRows));
      }
      return rows;
    }();
    const int64_t widest = kWidest[std::min<int64_t>(product.rows, 4) - 1];
    const auto next =
        reinterpret_cast<uintptr_t>(product.next_b != nullptr ? product.next_b : product.b.data);
    int64_t next_bytes_per_row = 0;
    int64_t step = 0;
    if (product.next_b != nullptr && product.rows > 3) {
      const int64_t row_bytes = product.b.row * sizeof(T);
      next_bytes_per_row = product.depth * row_bytes / product.rows;
      step = divide_up(2 * row_bytes * kTileRows, product.rows);
    }
    for (int64_t column = 0; column < product.columns;) {
      int64_t vectors = std::min(widest, divide_up(product.columns - column, kLanes));
      if (vectors > kTileVectors) vectors -= vectors % kTileVectors;
      for (int64_t row = 0; row < product.rows;) {
        // The last tiles have a row less each, in place of one thin tile that is bound by loads.
        const int64_t left = product.rows - row;
        const int64_t rows = left < std::ssize(kEvenRows) ? kEvenRows[left] : kTileRows;
        kTiles[((rows - 1) * kWidestTile) + vectors - 1](product, row, column,
                                                         {next + (row * next_bytes_per_row), step});
        row += rows;
      }
      column += vectors * kLanes;
    }
  }

  // Even shares of the columns, each at most one tile wide.
  static int64_t panel_columns(int64_t rows, int64_t columns) {
    const int64_t unit = round_up(kTileVectors * kLanes, kColumnAlignment);
    const int64_t most = std::max(unit, widest_tile(rows) * kLanes / unit * unit);
    return round_up(divide_up(columns, divide_up(columns, most)), unit);
  }

  static void list(Kernels<T>& kernels) {
    kernels.panel_columns = &panel_columns;
    kernels.product = &panel;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
