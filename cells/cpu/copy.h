// Moves numbers between the caller's strided memory and scratch. Touches only the given extent.
#pragma once

#include "cells/cpu/kernels.h"

namespace tenter::cpu {

enum class Write : uint8_t { kAssign, kAdd };

template <Write kWrite, class T>
void copy_matrix(Matrix<T> to, Matrix<T> from, int64_t rows, int64_t columns);

}  // namespace tenter::cpu
