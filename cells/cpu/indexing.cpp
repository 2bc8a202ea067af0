#include "cells/cpu/indexing.h"

#include <algorithm>
#include <array>

namespace tenter::cpu {
namespace {

// Calls visit(a column of the picked values, its column in the whole) for the first of each pick.
template <class T>
void for_each_pick(const Instruction& instruction, const T* index, const auto& visit) {
  const int length = instruction.depth.size;
  const int64_t inner = instruction.columns.size;
  int64_t pick = 0;
  for (int64_t plane = 0; plane < instruction.planes; ++plane) {
    for (int line = 0; line < instruction.lines.size; ++line, ++pick) {
      visit(pick * inner, ((plane * length) + clamped_index(index[pick], length)) * inner);
    }
  }
}

template <class T>
void gather_from_scratch(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  gather(instruction, frame[instruction.in[0]], frame, rows);
}

template <class T>
void scatter(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  const int64_t inner = instruction.columns.size;
  for (int64_t row = 0; row < rows; ++row) {
    const T* values = frame[instruction.in[0]].at(row).data;
    T* out = frame[instruction.out].at(row).data;
    std::fill_n(out, instruction.width, T{0});
    for_each_pick(instruction, frame[instruction.in[1]].at(row).data,
                  [&](int64_t picked, int64_t whole) {
                    for (int64_t i = 0; i < inner; ++i) out[whole + i] += values[picked + i];
                  });
  }
}

// The running totals are doubles, as ATen's are.
template <class T>
void cumulate_plane(const T* terms, const T* factors, T* out, int64_t length, int64_t inner) {
  std::array<double, 64> totals;
  for (int64_t first = 0; first < inner; first += std::ssize(totals)) {
    const int64_t count = std::min(std::ssize(totals), inner - first);
    for (int64_t i = 0; i < count; ++i) totals[i] = out[first + i] = terms[first + i];
    for (int64_t at = first + inner; at < length * inner; at += inner) {
      for (int64_t i = 0; i < count; ++i) {
        totals[i] = (factors[at + i] * totals[i]) + terms[at + i];
        out[at + i] = static_cast<T>(totals[i]);
      }
    }
  }
}

template <class T>
void cumulate(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
  const int64_t length = instruction.depth.size;
  const int64_t inner = instruction.columns.size;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t first = 0; first < instruction.width; first += length * inner) {
      const auto at = [&](Place place) { return frame[place].at(row, first).data; };
      cumulate_plane(at(instruction.in[0]), at(instruction.in[1]), at(instruction.out), length,
                     inner);
    }
  }
}

template <class T>
void iota(const Instruction& instruction, const Frame<T>& frame, int64_t /*rows*/) {
  T* out = frame[instruction.out].data;
  for (int i = 0; i < instruction.width; ++i) out[i] = static_cast<T>(i);
}

template <class T>
void list(RowKernels<T>& kernels) {
  kernels.row_wise[dense_kernel(ir::Op::kGather)] = &gather_from_scratch<T>;
  kernels.row_wise[dense_kernel(ir::Op::kScatter)] = &scatter<T>;
  kernels.row_wise[dense_kernel(ir::Op::kCumulate)] = &cumulate<T>;
  kernels.row_wise[dense_kernel(ir::Op::kIota)] = &iota<T>;
}

}  // namespace

template <class T>
void gather(const Instruction& instruction, Matrix<T> source, const Frame<T>& frame, int64_t rows) {
  const int64_t inner = instruction.columns.size;
  for (int64_t row = 0; row < rows; ++row) {
    T* out = frame[instruction.out].at(row).data;
    for_each_pick(instruction, frame[instruction.in[1]].at(row).data,
                  [&](int64_t picked, int64_t whole) {
                    for (int64_t i = 0; i < inner; ++i)
                      out[picked + i] = *source.at(row, whole + i).data;
                  });
  }
}

template void gather(const Instruction&, Matrix<float>, const Frame<float>&, int64_t);
template void gather(const Instruction&, Matrix<double>, const Frame<double>&, int64_t);

void list_indexing(RowKernels<float>& floats, RowKernels<double>& doubles) {
  list(floats);
  list(doubles);
}

}  // namespace tenter::cpu
