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
  using typename M::B, typename M::D, typename M::V;

// A formula takes a bundle if all of its parts do.
#define TENTER_OP(Name, arity, aten_name, aten, formula, ...)                  \
  struct Name##Formula {                                                       \
    template <class X>                                                         \
    static HWY_INLINE auto of(X a, [[maybe_unused]] X b, [[maybe_unused]] X c) \
        -> decltype(X(formula)) {                                              \
      return formula;                                                          \
    }                                                                          \
  };
#include "cells/ir/ops.def"

  static HWY_INLINE B load_bundle(const T* from) {
    B bundle;
    HWY_UNROLL(4)
    for (int i = 0; i < B::kVectors; ++i) bundle.vectors[i] = hn::LoadU(D(), from + (i * kLanes));
    return bundle;
  }

  static HWY_INLINE void store_bundle(const B& bundle, T* to) {
    HWY_UNROLL(4)
    for (int i = 0; i < B::kVectors; ++i) hn::StoreU(bundle.vectors[i], D(), to + (i * kLanes));
  }

  // Most calls are short, so this does nothing for a next row until there is one.
  template <int kArity, class Formula>
  static void elementwise(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Place& in_a = instruction.in[0];
    const Place& in_b = instruction.in[kArity > 1 ? 1 : 0];
    const Place& in_c = instruction.in[kArity > 2 ? 2 : 0];
    const T* a = frame[in_a].data;
    const T* b = frame[in_b].data;
    const T* c = frame[in_c].data;
    T* out = frame[instruction.out].data;
    const int64_t width = instruction.width;
    for (;;) {
      int64_t i = 0;
      if constexpr (requires(B x) { Formula::of(x, x, x); }) {
        constexpr int64_t kWidth = B::kVectors * kLanes;
        for (; i + kWidth - kLanes < width && !instruction.reads_splat; i += kWidth) {
          store_bundle(Formula::of(load_bundle(a + i), load_bundle(b + i), load_bundle(c + i)),
                       out + i);
        }
      }
      for (; i < width; i += kLanes) {
        const auto load = [&](const T* row, Place place)
                              HWY_ATTR { return hn::LoadU(D(), place.splat ? row : row + i); };
        hn::StoreU(Formula::of(load(a, in_a), load(b, in_b), load(c, in_c)), D(), out + i);
      }
      if (--rows == 0) return;
      a += frame[in_a].row;
      b += frame[in_b].row;
      c += frame[in_c].row;
      out += frame[instruction.out].row;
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

  // In halves, so that the error grows only with the logarithm of the width.
  // NOLINTNEXTLINE(misc-no-recursion)
  static V sum_vectors(const T* data, int64_t count) {
    constexpr int64_t kInOneChain = 16;
    if (count > kInOneChain) {
      const int64_t half = count / 2;
      return sum_vectors(data, half) + sum_vectors(data + (half * kLanes), count - half);
    }
    V sum = K(0);
    for (int64_t i = 0; i < count; ++i) sum = sum + hn::LoadU(D(), data + (i * kLanes));
    return sum;
  }

  static void row_sum(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Matrix<T> in = frame[instruction.in[0]];
    const Matrix<T> out = frame[instruction.out];
    const int64_t last = (instruction.width - 1) / kLanes * kLanes;
    const auto inside = hn::FirstN(D(), instruction.width - last);
    for (int64_t row = 0; row < rows; ++row) {
      const V sum = sum_vectors(in.at(row).data, last / kLanes) +
                    hn::IfThenElseZero(inside, hn::LoadU(D(), in.at(row, last).data));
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
    const auto entry = [&](ir::Op op) -> auto& {
      return kernels.row_wise[static_cast<size_t>(op)];
    };
#define TENTER_OP(Name, arity, ...) entry(ir::Op::k##Name) = &elementwise<arity, Name##Formula>;
#include "cells/ir/ops.def"
    entry(ir::Op::kBroadcast) = &broadcast;
    entry(ir::Op::kRowSum) = &row_sum;
    entry(ir::Op::kCat) = &copy;
    kernels.add_rows = &add_rows;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
