// Register-blocked matrix products.
#if defined(TENTER_CPU_PRODUCT_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_PRODUCT_INL_H
#undef TENTER_CPU_PRODUCT_INL_H
#else
#define TENTER_CPU_PRODUCT_INL_H
#endif

#include <algorithm>
#include <array>
#include <utility>

#include "cells/cpu/tile-inl.h"
#include "cells/cpu/unpacked-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// A tile of r rows by v vectors needs r * v sums, the shorter side's vectors and one of the other.
// So 6 x 4 fills 29 of 32 registers and 6 x 2 fills 15 of 16, and both load less than once per
// multiply-add. With fewer rows, a tile is wider instead.
template <class T>
struct Products {
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  static constexpr bool kHas32Registers = HWY_ARCH_ARM_A64 != 0 || kLanes * sizeof(T) == 64;
  static constexpr int kSums = kHas32Registers ? 24 : 12;
  static constexpr int kTallest = 6;
  static constexpr int kWidest = 8;
  static constexpr int64_t kLine = 64 / sizeof(T);  // Of the cache.
  // A weight this small stays in the L1 cache beside the rows.
  static constexpr int64_t kSmallWeight = (16 << 10) / sizeof(T);

  // Up to this size, threads would not share the product of one row.
  static constexpr int64_t kLargestRowProduct = 1 << 18;

  // A deeper product is summed in blocks, as BLAS does, or its error would grow with its depth.
  static constexpr int64_t kDepthBlock = 512;

  static constexpr int tallest(int vectors) { return std::min(kTallest, kSums / vectors); }

  template <int kVectors>
  static void multiply_row(const Strips<T>& weight, T* a, T* addend, T* out, bool backwards) {
    constexpr int64_t kWidth = kVectors * kLanes;
    const int64_t step = backwards ? -kWidth : kWidth;
    int64_t left = weight.count;
    int64_t column = backwards ? (left - 1) * kWidth : 0;
    do {
      Tile<T, 1, kVectors> tile;

      tile.add_product({a}, {weight.data + (column * weight.rows), kWidth}, weight.rows, nullptr);
      tile.store({out + column}, {addend == nullptr ? nullptr : addend + column});
      column += step;
    } while (--left > 0);
  }

  template <int... kIndex>
  static auto row_kernel(int64_t vectors, std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&multiply_row<kIndex + 1>...}[vectors - 1];
  }

  static Strips<T> cut(int64_t rows, int64_t columns, int64_t result_rows) {
    const int64_t vectors = divide_up(columns, kLanes);
    const int64_t most =
        std::min<int64_t>(kWidest, kSums / std::min<int64_t>(result_rows, kTallest));
    const int64_t count = divide_up(vectors, most);
    const int64_t each = divide_up(vectors, count);
    Strips<T> strips{nullptr, rows, count, each * kLanes,
                     (vectors - ((count - 1) * each)) * kLanes};
    if (strips.last_width == strips.width && rows <= kDepthBlock &&
        rows * columns <= kLargestRowProduct) {
      strips.multiply_row = row_kernel(each, std::make_integer_sequence<int, kWidest>());
    }
    return strips;
  }

  // `count` tiles in a line: across the strips, or with a `strip_step` of 0 down one of them.
  template <int kRows, int kVectors>
  struct Multiply {
    static void run(const Product<T>& product, int64_t row, int64_t strip, int64_t count,
                    int64_t strip_step) {
      using Sums = Tile<T, kRows, kVectors>;
      constexpr int64_t kWidth = kVectors * kLanes;
      const Strips<T>& weight = *product.weight;
      const int64_t depth = std::min(kDepthBlock, weight.rows - product.first_depth);
      for (; count > 0; --count, row += strip_step == 0 ? kRows : 0, strip += strip_step) {
        const int64_t column = strip * weight.width;
        const auto corner = [&](const Matrix<T>& matrix, int64_t first) {
          return Matrix<T>{matrix.data + (row * matrix.row) + first, matrix.row};
        };
        Sums tile;
        const Matrix<T> b{weight.data + (column * weight.rows) + (product.first_depth * kWidth),
                          kWidth};
        const Matrix<T> a = corner(product.a, product.first_depth);
        if constexpr (kRows > 3) {
          // Each tile asks for another of the cache lines that a round takes of the next strip.
          constexpr int64_t kLines = divide_up(Sums::kUnrolled * kWidth, kLine);
          const int64_t next = product.fetch_ahead ? weight.width * weight.rows : 0;
          tile.add_product(a, b, depth,
                           (product.backwards ? -next : next) + (row / kRows % kLines * kLine));
        } else {
          tile.add_product(a, b, depth, nullptr);
        }
        tile.store(corner(product.out, column),
                   product.addend.data != nullptr ? corner(product.addend, column) : Matrix<T>());
      }
    }
  };

  // Each tile is summed on its own first, so that a long total does not swallow each small term.
  template <int kRows, int kVectors>
  struct AddOuter {
    static void run(T* sum, Matrix<T> a, Matrix<T> b, int64_t depth, int64_t count) {
      for (; count > 0; --count, a = a.at(kRows), sum += kLanes * kVectors * kRows) {
        HWY_UNROLL(24)
        for (int64_t i = 0; i < kLanes * kVectors * kRows; i += kLine) __builtin_prefetch(sum + i);
        Tile<T, kRows, kVectors> tile;
        tile.add_product({a.data, a.row}, {b.data, b.row}, depth, nullptr);
        tile.store({sum, kVectors * kLanes}, {sum, kVectors * kLanes});
      }
    }
  };

  template <template <int, int> class Kernel, int... kIndex>
  static constexpr auto list_tiles(std::integer_sequence<int, kIndex...> /*indices*/) {
    return std::array{&Kernel<std::min((kIndex % kTallest) + 1, tallest((kIndex / kTallest) + 1)),
                              (kIndex / kTallest) + 1>::run...};
  }

  template <template <int, int> class Kernel, int kMostVectors = kWidest>
  static HWY_INLINE auto find(int64_t rows, size_t width) {
    static constexpr auto kAll =
        list_tiles<Kernel>(std::make_integer_sequence<int, kTallest * kMostVectors>());
    return kAll[((width / kLanes - 1) * kTallest) + rows - 1];
  }

  // Calls visit(first_row, rows, count) for tiles of two heights that differ by one, since a thin
  // last tile would be bound by its loads.
  static HWY_INLINE void cover(int rows, int most, const auto& visit) {
    const int count = (rows + most - 1) / most;
    const int height = rows / count;
    const int taller = rows % count;
    if (taller > 0) visit(0, height + 1, taller);
    visit(taller * (height + 1), height, count - taller);
  }

  static HWY_INLINE void across(const Product<T>& product, int64_t row, int64_t rows) {
    const Strips<T>& weight = *product.weight;
    int64_t end = product.end_strip;
    if (weight.last_width != weight.width && end == weight.count) {
      find<Multiply>(rows, weight.last_width)(product, row, --end, 1, 1);
    }
    find<Multiply>(rows, weight.width)(product, row,
                                       product.backwards ? end - 1 : product.first_strip,
                                       end - product.first_strip, product.backwards ? -1 : 1);
  }

  static HWY_INLINE int64_t strip_at(const Product<T>& product, int64_t turn) {
    return product.backwards ? product.end_strip - 1 - turn : product.first_strip + turn;
  }

  static HWY_NOINLINE void multiply_many_rows(const Product<T>& product) {
    const Strips<T>& weight = *product.weight;
    const int most = tallest(weight.width / kLanes);
    if (weight.rows * weight.count * weight.width <= kSmallWeight) {
      return cover(product.rows, most, [&](int64_t row, int64_t rows, int64_t count) {
        for (int64_t i = 0; i < count; ++i) across(product, row + (i * rows), rows);
      });
    }
    for (int64_t i = 0; i < product.end_strip - product.first_strip; ++i) {
      const int64_t strip = strip_at(product, i);
      cover(product.rows, most, [&](int64_t row, int64_t rows, int64_t count) {
        find<Multiply>(rows, weight[strip].row)(product, row, strip, count, 0);
      });
    }
  }

  static HWY_INLINE void multiply_block(const Product<T>& product) {
    const bool one_tile_high =
        product.rows <= kTallest && product.rows * product.weight->width <= kSums * kLanes;
    one_tile_high ? across(product, 0, product.rows) : multiply_many_rows(product);
  }

  // Strip by strip, so that the weight is still read from end to end.
  static HWY_NOINLINE void multiply_deep(const Product<T>& product) {
    for (int64_t i = 0; i < product.end_strip - product.first_strip; ++i) {
      Product<T> block = product;
      block.first_strip = strip_at(product, i);
      block.end_strip = block.first_strip + 1;
      for (; block.first_depth < product.weight->rows; block.first_depth += kDepthBlock) {
        multiply_block(block);
        block.addend = block.out;
      }
    }
  }

  static void multiply(const Product<T>& product) {
    product.weight->rows <= kDepthBlock ? multiply_block(product) : multiply_deep(product);
  }

  static void add_outer(const Strips<T>& sum, int64_t strip, Matrix<T> a, Matrix<T> b,
                        int64_t depth) {
    cover(sum.rows, kTallest, [&](int64_t row, int64_t rows, int64_t count) {
      find<AddOuter, kSums / kTallest>(rows, sum[strip].row)(
          sum[strip].at(row).data, a.at(row), b.at(0, strip * sum.width), depth, count);
    });
  }

  static void list(ProductKernels<T>& kernels) {
    kernels.cut = &cut;
    kernels.multiply = &multiply;
    kernels.add_outer = &add_outer;
    kernels.add_unpacked = &UnpackedProducts<T>::add_product;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
