#pragma once

#include <cstdint>

#include "cells/ir/arithmetic.h"

namespace tenter::cpu {

// Values start on a multiple of this many elements and are padded to one. It is a whole number of
// vectors on every instruction set, so kernels have no remainder loops. Padding holds garbage.
inline constexpr int kColumnAlignment = 16;

using ir::divide_up;
using ir::round_up;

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

}  // namespace tenter::cpu
