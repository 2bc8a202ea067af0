// Copies or adds a matrix with any strides.
#if defined(TENTER_CPU_COPY_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_COPY_INL_H
#undef TENTER_CPU_COPY_INL_H
#else
#define TENTER_CPU_COPY_INL_H
#endif

#include <algorithm>
#include <utility>

#include "cells/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <class T, bool kAdds>
struct Copies {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  // Shuffles are cheap within blocks of 128 bits. They are called unqualified below, because
  // Highway's scalar target has none.
  static constexpr int64_t kBlock = 16 / sizeof(T);
  static constexpr int64_t kLine = 64 / sizeof(T);  // Of the cache.

  static HWY_INLINE void write(T value, T* to) { *to = kAdds ? *to + value : value; }
  static HWY_INLINE void write_vector(V value, T* to) {
    hn::StoreU(kAdds ? hn::LoadU(D(), to) + value : value, D(), to);
  }

  static void by_rows(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
    const bool dense = to.column == 1 && (from.column == 0 || from.column == 1);
    const int64_t whole = dense ? columns / kLanes * kLanes : 0;
    for (; rows > 0; --rows, to = to.at(1), from = from.at(1)) {
      if (from.column == 1) {
        for (int64_t i = 0; i < whole; i += kLanes)
          write_vector(hn::LoadU(D(), from.data + i), to.data + i);
      } else {
        for (int64_t i = 0; i < whole; i += kLanes)
          write_vector(hn::Set(D(), *from.data), to.data + i);
      }
      for (int64_t i = whole; i < columns; ++i) write(*from.at(0, i).data, to.at(0, i).data);
    }
  }

  // A vector whose blocks lie `stride` apart.
  template <class Part>
  static HWY_INLINE hn::Vec<Part> load_blocks(Part part, const T* first, int64_t stride) {
    constexpr int64_t kBlocks = hn::MaxLanes(Part()) / kBlock;
    if constexpr (kBlocks == 1) {
      return hn::LoadU(part, first);
    } else {
      const hn::Half<Part> half;
      return Combine(part, load_blocks(half, first + (kBlocks / 2 * stride), stride),
                     load_blocks(half, first, stride));
    }
  }

  // A vector for each of kBlock rows of `to`, from kLanes contiguous columns of `from`.
  static HWY_INLINE void transpose_block(Matrix<T> to, Matrix<T> from) {
    const auto load = [&](int column) HWY_ATTR {
      return load_blocks(D(), from.at(0, column).data, kBlock * from.column);
    };
    const auto store_two = [&](V a, V b, int row) HWY_ATTR {
      write_vector(InterleaveLower(D(), a, b), to.at(row).data);
      write_vector(InterleaveUpper(D(), a, b), to.at(row + 1).data);
    };
    if constexpr (kBlock == 2) {
      store_two(load(0), load(1), 0);
    } else {
      const V a = load(0);
      const V b = load(1);
      const V c = load(2);
      const V d = load(3);
      store_two(InterleaveLower(D(), a, c), InterleaveLower(D(), b, d), 0);
      store_two(InterleaveUpper(D(), a, c), InterleaveUpper(D(), b, d), 2);
    }
  }

  // The processor does not foresee so many short runs. The addresses are numbers, because they may
  // lie outside the matrix.
  static HWY_INLINE void fetch_next_columns(Matrix<T> from) {
    for (int64_t column = kLanes; column < 2 * kLanes; ++column) {
      const uintptr_t wanted =
          reinterpret_cast<uintptr_t>(from.data) + (column * from.column * sizeof(T));
      __builtin_prefetch(reinterpret_cast<void*>(wanted), 0, 2);  // NOLINT(*-no-int-to-ptr)
    }
  }

  static void transpose(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
    // Unless a vector fills a line of `to`, that must stay in the L1 cache for the next.
    constexpr int64_t kRowsAtOnce = kLanes == kLine ? 4096 : 64;
    to.column = from.row = 1;
    const int64_t whole_rows = rows / kBlock * kBlock;
    const int64_t whole_columns = columns / kLanes * kLanes;
    for (int64_t first = 0; first < whole_rows; first += kRowsAtOnce) {
      const int64_t end = std::min(first + kRowsAtOnce, whole_rows);
      for (int64_t column = 0; column < whole_columns; column += kLanes) {
        for (int64_t row = first; row < end; row += kBlock) {
          if (row % kLine == 0) fetch_next_columns(from.at(row, column));
          transpose_block(to.at(row, column), from.at(row, column));
        }
      }
    }
    if (whole_columns < columns) {
      by_rows(to.at(0, whole_columns), from.at(0, whole_columns), whole_rows,
              columns - whole_columns);
    }
    by_rows(to.at(whole_rows), from.at(whole_rows), rows - whole_rows, columns);
  }

  static void copy(const Matrix<T>& target, const Matrix<T>& source, int64_t rows,
                   int64_t columns) {
    const bool by_columns = columns == 1 || (target.column != 1 && target.row == 1);
    const Matrix<T> to = by_columns ? target.transposed() : target;
    const Matrix<T> from = by_columns ? source.transposed() : source;
    if (by_columns) std::swap(rows, columns);
    if constexpr (kLanes >= kBlock) {
      if (to.column == 1 && from.column > 1 && from.row == 1)
        return transpose(to, from, rows, columns);
    }
    by_rows(to, from, rows, columns);
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
