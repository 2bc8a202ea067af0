// The SIMD kernels, compiled for several instruction sets. Highway picks one at run time.
#pragma once

#include <array>
#include <cstdint>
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

// out = a * b + addend for one panel of b. Only `a` may have a column stride other than 1; the
// others are read and written in whole vectors. The addend may be null, or `out` itself.
template <class T>
struct PanelProduct {
  Matrix<T> a, b, addend, out;
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  const T* next_b = nullptr;  // The panel to fetch meanwhile, if any.
};

template <class T>
struct Kernels {
  using RowKernel = void (*)(const Instruction&, const Frame<T>&, int64_t rows);

  std::array<RowKernel, static_cast<size_t>(graph::Op::kCount)> row_wise{};
  // The best width of panel for products with so many rows. A multiple of kColumnAlignment.
  int64_t (*panel_columns)(int64_t rows, int64_t columns) = nullptr;
  void (*product)(const PanelProduct<T>&) = nullptr;
  void (*add_rows)(Matrix<T> rows, int64_t count, int64_t width, T* sum) = nullptr;
};

using KernelSets = std::tuple<Kernels<float>, Kernels<double>>;
const KernelSets& best_kernel_sets();

template <class T>
const Kernels<T>& best_kernels() {
  return std::get<Kernels<T>>(best_kernel_sets());
}

}  // namespace tenter::cpu
