// The kernels of row-wise programs, and copies.
#pragma once

#include <array>

#include "cells/cpu/instruction.h"

namespace tenter::cpu {

template <class T>
struct RowKernels {
  using RowKernel = void (*)(const Instruction&, const Frame<T>&, int64_t rows);
  using Copy = void (*)(const Matrix<T>& to, const Matrix<T>& from, int64_t rows, int64_t columns);

  std::array<RowKernel, kNoKernel> row_wise{};  // By KernelId.
  // Adds to `sum` in whole vectors.
  void (*add_rows)(Matrix<T> rows, int64_t count, int64_t width, T* sum) = nullptr;

  // These take any strides, and touch only the given extent.
  Copy copy = nullptr;
  Copy add = nullptr;
};

}  // namespace tenter::cpu
