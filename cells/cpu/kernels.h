// The SIMD kernels, compiled for several instruction sets. Highway picks one at run time.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <tuple>

#include "cells/cpu/program.h"

namespace tenter::cpu {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t row = 0;
  int64_t column = 1;

  Matrix at(int64_t first_row, int64_t first_column = 0) const {
    return {data + (first_row * row) + (first_column * column), row, column};
  }
  Matrix transposed() const { return {data, column, row}; }
};

// The row of each scratch matrix at which an instruction starts.
template <class T>
struct Frame {
  std::array<T*, kScopes> rows{};
  std::array<int64_t, kScopes> strides{};

  Matrix<T> operator[](Place place) const {
    const auto scope = static_cast<size_t>(place.scope);
    return {rows[scope] + place.column, strides[scope]};
  }
  void advance(Scope scope, int64_t count) {
    rows[static_cast<size_t>(scope)] += count * strides[static_cast<size_t>(scope)];
  }
  // Moves down all matrices that have a row for each row of the batch.
  Frame down(int64_t count) const {
    Frame moved = *this;
    for (const Scope scope : {Scope::kStep, Scope::kChunk, Scope::kNext}) {
      moved.advance(scope, count);
    }
    return moved;
  }
};

// A matrix as strips of columns, one after another, each row by row. A strip is as wide as a tile
// of the product kernel, but for the last, which is padded with zeros to whole vectors.
template <class T>
struct Strips {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t count = 0;
  int64_t width = 0;
  int64_t last_width = 0;

  Matrix<T> operator[](int64_t strip) const {
    return {data + (strip * width * rows), strip + 1 == count ? last_width : width};
  }
};

// Matrices in scratch, which are read and written in whole vectors, and some of a weight's strips.
template <class T>
struct Product {
  const Strips<T>* weight = nullptr;
  int64_t first_strip = 0;
  int64_t end_strip = 0;
  Matrix<T> a, addend, out;  // The addend may be null, or `out` itself.
  int64_t rows = 0;
  bool backwards = false;    // From the last strip to the first.
  bool fetch_ahead = false;  // Asks for each strip during the one before.
};

inline constexpr int64_t kManyRows = std::numeric_limits<int64_t>::max();

template <class T>
struct Kernels {
  using RowKernel = void (*)(const Instruction&, const Frame<T>&, int64_t rows);
  using Copy = void (*)(const Matrix<T>& to, const Matrix<T>& from, int64_t rows, int64_t columns);

  std::array<RowKernel, static_cast<size_t>(ir::Op::kCount)> row_wise{};
  void (*add_rows)(Matrix<T> rows, int64_t count, int64_t width, T* sum) = nullptr;

  // The best cut of a weight for products of at most `result_rows` rows. It has no data yet.
  Strips<T> (*cut)(int64_t rows, int64_t columns, int64_t result_rows) = nullptr;
  // out = a * weight + addend
  void (*multiply)(const Product<T>&) = nullptr;
  // One strip of `sum` += a * b. Cut `sum` for kManyRows.
  void (*add_outer)(const Strips<T>& sum, int64_t strip, Matrix<T> a, Matrix<T> b,
                    int64_t depth) = nullptr;

  // These take any strides, and touch only the given extent.
  Copy copy = nullptr;
  Copy add = nullptr;
};

using KernelSets = std::tuple<Kernels<float>, Kernels<double>>;
const KernelSets& best_kernel_sets();

template <class T>
const Kernels<T>& best_kernels() {
  return std::get<Kernels<T>>(best_kernel_sets());
}

}  // namespace tenter::cpu
