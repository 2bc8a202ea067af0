// The operations of a row-wise program.
#if defined(TENTER_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_ROWS_INL_H
#undef TENTER_CPU_ROWS_INL_H
#else
#define TENTER_CPU_ROWS_INL_H
#endif

#include <algorithm>
#include <utility>

#include "cells/cpu/kernels.h"
#include "cells/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

template <class T>
struct Rows : Math<T> {
  using M = Math<T>;
  using M::Erf, M::Exp, M::Fma, M::K, M::kLanes, M::Log, M::Log1p, M::Magnitude, M::Pow,
      M::PowNumber, M::Root, M::Select, M::Sigmoid, M::Tanh;
  using typename M::D, typename M::V;

#define TENTER_OP(Name, arity, aten_name, aten, formula, ...)                              \
  static HWY_INLINE V formula_of_##Name(V a, [[maybe_unused]] V b, [[maybe_unused]] V c) { \
    return formula;                                                                        \
  }
#include "cells/graph/ops.def"

  // Walks along a row, and then along the next.
  class Reader {
   public:
    HWY_INLINE Reader(const Frame<T>& frame, Place place)
        : rows_(frame[place]), next_(rows_.data), step_(place.splat ? 0 : kLanes) {}
    HWY_INLINE V read() { return hn::LoadU(D(), std::exchange(next_, next_ + step_)); }
    HWY_INLINE void next_row() { next_ = rows_.data += rows_.row; }

   private:
    Matrix<T> rows_;
    const T* next_;
    int64_t step_;
  };

  template <int kArity, V (*kFormula)(V, V, V)>
  static void elementwise(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    Reader a(frame, instruction.in[0]);
    Reader b(frame, instruction.in[kArity > 1 ? 1 : 0]);
    Reader c(frame, instruction.in[kArity > 2 ? 2 : 0]);
    const Matrix<T> out = frame[instruction.out];
    const int64_t width = instruction.width;
    for (int64_t row = 0; row < rows; ++row, a.next_row(), b.next_row(), c.next_row()) {
      T* const to = out.at(row).data;
      for (int64_t column = 0; column < width; column += kLanes) {
        hn::StoreU(kFormula(a.read(), b.read(), c.read()), D(), to + column);
      }
    }
  }

  static void broadcast(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Matrix<T> in = frame[instruction.in[0]];
    const Matrix<T> out = frame[instruction.out];
    for (int64_t row = 0; row < rows; ++row) {
      const V value = hn::Set(D(), *in.at(row).data);
      for (int64_t column = 0; column < instruction.width; column += kLanes) {
        hn::StoreU(value, D(), out.at(row).data + column);
      }
    }
  }

  static void row_sum(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Matrix<T> in = frame[instruction.in[0]];
    const Matrix<T> out = frame[instruction.out];
    const int64_t last = (instruction.width - 1) / kLanes * kLanes;
    const auto inside = hn::FirstN(D(), instruction.width - last);
    for (int64_t row = 0; row < rows; ++row) {
      V sum = hn::IfThenElseZero(inside, hn::LoadU(D(), in.at(row, last).data));
      for (int64_t column = 0; column < last; column += kLanes) {
        sum = sum + hn::LoadU(D(), in.at(row, column).data);
      }
      hn::StoreU(hn::SumOfLanes(D(), sum), D(), out.at(row).data);
    }
  }

  static void copy(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Matrix<T> in = frame[instruction.in[0]];
    const Matrix<T> out = frame[instruction.out];
    for (int64_t row = 0; row < rows; ++row) {
      std::copy_n(in.at(row).data, instruction.width, out.at(row).data);
    }
  }

  // Sums the rows first, so that a long total does not swallow each small term.
  static void add_rows(Matrix<T> rows, int64_t count, int64_t width, T* sum) {
    for (int64_t column = 0; column < width; column += kLanes) {
      V partial = K(0);
      for (int64_t row = 0; row < count; ++row) {
        partial = partial + hn::LoadU(D(), rows.at(row).data + column);
      }
      hn::StoreU(partial + hn::LoadU(D(), sum + column), D(), sum + column);
    }
  }

  static void list(Kernels<T>& kernels) {
    const auto entry = [&](graph::Op op) -> auto& {
      return kernels.row_wise[static_cast<size_t>(op)];
    };
#define TENTER_OP(Name, arity, ...) \
  entry(graph::Op::k##Name) = &elementwise<arity, &formula_of_##Name>;
#include "cells/graph/ops.def"
    entry(graph::Op::kBroadcast) = &broadcast;
    entry(graph::Op::kRowSum) = &row_sum;
    entry(graph::Op::kCat) = &copy;
    kernels.add_rows = &add_rows;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
