// The kernels that take one position after another, and so are the same for all instruction sets.
//
// Their value is [planes, depth, columns], and their indices are [planes, lines].
#pragma once

#include "cells/cpu/row_kernels.h"

namespace tenter::cpu {

// Rounded towards zero and moved into the range. NaN gives 0.
inline int64_t clamped_index(double index, int length) {
  return index > 0 ? static_cast<int64_t>(std::min<double>(index, length - 1)) : 0;
}

// A kGather from `source`, which need not lie in scratch.
template <class T>
void gather(const Instruction& instruction, Matrix<T> source, const Frame<T>& frame, int64_t rows);

void list_indexing(RowKernels<float>& floats, RowKernels<double>& doubles);

}  // namespace tenter::cpu
