// Products with a packed weight, and the sums that become its gradient.
#pragma once

#include <cstdint>
#include <limits>

#include "cells/cpu/matrix.h"

namespace tenter::cpu {

// A matrix as strips of columns, one after another, each row by row. A strip is as wide as a tile
// of the product kernel, but for the last, which is padded with zeros to whole vectors.
template <class T>
struct Strips {
  T* data = nullptr;
  int64_t rows = 0;
  int64_t count = 0;
  int64_t width = 0;
  int64_t last_width = 0;
  // If not null, a product of one row with all the strips. A step of a small cell is too short to
  // choose its tiles anew.
  void (*multiply_row)(const Strips&, T* a, T* addend, T* out, bool backwards) = nullptr;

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
  int64_t first_depth = 0;   // The kernel's own count of the weight's rows that are done.
};

inline constexpr int64_t kManyRows = std::numeric_limits<int64_t>::max();

template <class T>
struct ProductKernels {
  // The best cut of a weight for products of at most `result_rows` rows. It has no data yet.
  Strips<T> (*cut)(int64_t rows, int64_t columns, int64_t result_rows) = nullptr;
  // out = a * weight + addend
  void (*multiply)(const Product<T>&) = nullptr;
  // One strip of `sum` += a * b. Cut `sum` for kManyRows.
  void (*add_outer)(const Strips<T>& sum, int64_t strip, Matrix<T> a, Matrix<T> b,
                    int64_t depth) = nullptr;
  // out += a * weight, for a weight with a stride of 1 along either axis. It touches no padding.
  void (*add_unpacked)(Matrix<T> out, Matrix<T> a, Matrix<T> weight, int64_t rows, int64_t depth,
                       int64_t columns) = nullptr;
};

}  // namespace tenter::cpu
