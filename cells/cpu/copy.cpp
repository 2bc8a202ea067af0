#include "cells/cpu/copy.h"

#include <algorithm>
#include <cstring>

namespace tenter::cpu {
namespace {

template <Write kWrite, class T>
void write(T& to, const T& from) {
  if constexpr (kWrite == Write::kAdd) {
    to += from;
  } else {
    to = from;
  }
}

template <Write kWrite, class T>
void copy_elements(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    T* const out = to.at(row).data;
    const T* const in = from.at(row).data;
    if (to.column == 1 && from.column == 1) {
      for (int64_t i = 0; i < columns; ++i) write<kWrite>(out[i], in[i]);
    } else if (to.column == 1 && from.column == 0) {
      const T value = *in;
      for (int64_t i = 0; i < columns; ++i) write<kWrite>(out[i], value);
    } else {
      for (int64_t i = 0; i < columns; ++i) write<kWrite>(out[i * to.column], in[i * from.column]);
    }
  }
}

// Four rows of `to` from four contiguous columns of `from`. The compiler turns this into shuffles.
template <Write kWrite, class T>
void transpose_4x4(Matrix<T> to, Matrix<T> from) {
  using Quad [[gnu::vector_size(4 * sizeof(T))]] = T;
  Quad in[4];  // NOLINT(*-avoid-c-arrays): std::array drops the attribute.
  for (int i = 0; i < 4; ++i) std::memcpy(&in[i], from.at(0, i).data, sizeof(Quad));
  for (int i = 0; i < 4; ++i) {
    Quad out{in[0][i], in[1][i], in[2][i], in[3][i]};
    if constexpr (kWrite == Write::kAdd) {
      Quad old;
      std::memcpy(&old, to.at(i).data, sizeof(Quad));
      out += old;
    }
    std::memcpy(to.at(i).data, &out, sizeof(Quad));
  }
}

template <Write kWrite, class T>
void transpose(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
  constexpr int64_t kBlock = 16;  // A cache line of each side.
  const int64_t whole_rows = rows / 4 * 4;
  const int64_t whole_columns = columns / 4 * 4;
  for (int64_t block = 0; block < whole_rows; block += kBlock) {
    for (int64_t column = 0; column < whole_columns; column += 4) {
      for (int64_t row = block; row < std::min(block + kBlock, whole_rows); row += 4) {
        transpose_4x4<kWrite>(to.at(row, column), from.at(row, column));
      }
    }
  }
  copy_elements<kWrite>(to.at(0, whole_columns), from.at(0, whole_columns), whole_rows,
                        columns - whole_columns);
  copy_elements<kWrite>(to.at(whole_rows), from.at(whole_rows), rows - whole_rows, columns);
}

}  // namespace

template <Write kWrite, class T>
void copy_matrix(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns) {
  if (columns == 1 || (to.column != 1 && to.row == 1)) {
    to = to.transposed();
    from = from.transposed();
    std::swap(rows, columns);
  }
  if (to.column == 1 && from.column > 1 && from.row == 1) {
    transpose<kWrite>(to, from, rows, columns);
  } else {
    copy_elements<kWrite>(to, from, rows, columns);
  }
}

template void copy_matrix<Write::kAssign>(Matrix<float>, Matrix<float>, int64_t, int64_t);
template void copy_matrix<Write::kAssign>(Matrix<double>, Matrix<double>, int64_t, int64_t);
template void copy_matrix<Write::kAdd>(Matrix<float>, Matrix<float>, int64_t, int64_t);
template void copy_matrix<Write::kAdd>(Matrix<double>, Matrix<double>, int64_t, int64_t);

}  // namespace tenter::cpu
