// Sums, contractions and maxima along one axis. A long one is taken in halves, so that its error
// grows only with the logarithm of its length.
#if defined(TENTER_CPU_REDUCE_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TENTER_CPU_REDUCE_INL_H
#undef TENTER_CPU_REDUCE_INL_H
#else
#define TENTER_CPU_REDUCE_INL_H
#endif

#include <algorithm>
#include <array>
#include <limits>

#include "cells/cpu/row_kernels.h"
#include "cells/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tenter::cpu::HWY_NAMESPACE {

// NOLINTBEGIN(*-avoid-c-arrays): std::array drops a vector type's alignment attributes.
// NOLINTBEGIN(misc-no-recursion): each call halves the length.
template <class T, Terms kTerms>
struct Reduction {
  using D = typename Vectors<T>::D;
  using V = typename Vectors<T>::V;
  static constexpr int64_t kLanes = Vectors<T>::kLanes;
  static constexpr int kBlock = 16 / sizeof(T);  // Shuffles are cheap within 128 bits.
  static constexpr int64_t kInOneChain = 16;

  // Where the two inputs are, or how far they move.
  struct Step {
    int64_t a, b;
  };
  struct Cursor {
    const T *a, *b;
    Cursor after(int64_t count, Step step) const {
      return {a + (count * step.a), b + (count * step.b)};
    }
  };
  static constexpr Step kNextVector{kLanes, kTerms == Terms::kSumOfProducts ? kLanes : 0};
  static Step step_of(const Loop& loop) { return {loop.stride.in[0], loop.stride.in[1]}; }

  static HWY_INLINE V identity() {
    return hn::Set(D(), kTerms == Terms::kMax ? -std::numeric_limits<T>::infinity() : 0);
  }

  static HWY_INLINE V combine(V a, V b) {
    if constexpr (kTerms == Terms::kMax) return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b);
    return a + b;
  }

  static HWY_INLINE V term(Cursor at) {
    const V a = hn::LoadU(D(), at.a);
    if constexpr (kTerms == Terms::kSumOfProducts) return a * hn::LoadU(D(), at.b);
    if constexpr (kTerms == Terms::kSumScaledBySplat) return a * hn::Set(D(), *at.b);
    return a;
  }

  // Sets each of `totals`, whose inputs lie `apart`, from `depth` terms.
  template <int kCount>
  static HWY_INLINE void chains(Cursor at, Step apart, Step down, int64_t depth, V* totals) {
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) totals[i] = term(at.after(i, apart));
    HWY_UNROLL(1)
    for (; depth > 1; --depth) {
      at = at.after(1, down);
      HWY_UNROLL(4)
      for (int i = 0; i < kCount; ++i) totals[i] = combine(totals[i], term(at.after(i, apart)));
    }
  }

  template <int kCount>
  static HWY_NOINLINE void halves(Cursor at, Step apart, Step down, int64_t depth, V* totals) {
    V first[kCount];
    V second[kCount];
    const int64_t half = depth / 2;
    if (depth <= 2 * kInOneChain) {
      chains<kCount>(at, apart, down, half, first);
      chains<kCount>(at.after(half, down), apart, down, depth - half, second);
    } else {
      halves<kCount>(at, apart, down, half, first);
      halves<kCount>(at.after(half, down), apart, down, depth - half, second);
    }
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) totals[i] = combine(first[i], second[i]);
  }

  template <int kCount>
  static HWY_INLINE void reduce(Cursor at, Step apart, Step down, int64_t depth, V* totals) {
    if (depth <= kInOneChain) return chains<kCount>(at, apart, down, depth, totals);
    V in_memory[kCount];  // So that `totals` can stay in registers.
    halves<kCount>(at, apart, down, depth, in_memory);
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) totals[i] = in_memory[i];
  }

  // Reduces each of kCount lines to one vector.
  template <int kCount>
  static HWY_INLINE void fold_lines(Cursor at, Step apart, int64_t length, V* totals) {
    const int64_t whole = length / kLanes;
    if (whole > 0) reduce<kCount>(at, apart, kNextVector, whole, totals);
    if (whole > 0 && length % kLanes == 0) return;
    const auto inside = hn::FirstN(D(), length % kLanes);
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) {
      const V rest =
          hn::IfThenElse(inside, term(at.after(whole, kNextVector).after(i, apart)), identity());
      totals[i] = whole > 0 ? combine(totals[i], rest) : rest;
    }
  }

  // The result is in every lane.
  static HWY_INLINE V one_line(Cursor at, int64_t length) {
    V total = identity();
    fold_lines<1>(at, {}, length, &total);
    if constexpr (kTerms == Terms::kMax) {
      return hn::AllFalse(D(), hn::IsNaN(total))
                 ? hn::MaxOfLanes(D(), total)
                 : hn::Set(D(), std::numeric_limits<T>::quiet_NaN());
    }
    return hn::SumOfLanes(D(), total);
  }

  // Shuffles are called unqualified, because Highway's scalar target has none.
  static HWY_INLINE V add_interleaved(V a, V b) {
    return InterleaveLower(D(), a, b) + InterleaveUpper(D(), a, b);
  }

  template <class Part>
  static HWY_INLINE void store_sum_of_blocks(Part part, hn::Vec<Part> sums, T* out) {
    if constexpr (hn::MaxLanes(Part()) == kBlock) {
      hn::StoreU(sums, part, out);
    } else {
      const hn::Half<Part> half;
      store_sum_of_blocks(half, LowerHalf(half, sums) + UpperHalf(half, sums), out);
    }
  }

  // Several lines share the shuffles that sum their lanes, which would else rule short ones.
  static HWY_INLINE void block_of_lines(Cursor at, Step apart, int64_t length, T* out) {
    V sums[kBlock];
    fold_lines<kBlock>(at, apart, length, sums);
    if constexpr (kBlock == 2) {
      store_sum_of_blocks(D(), add_interleaved(sums[0], sums[1]), out);
    } else {
      store_sum_of_blocks(
          D(),
          add_interleaved(add_interleaved(sums[0], sums[2]), add_interleaved(sums[1], sums[3])),
          out);
    }
  }

  static void along(const Instruction& instruction, Cursor at, T* out) {
    const Step apart = step_of(instruction.columns);
    const int64_t length = instruction.depth.size;
    int64_t left = instruction.columns.size;
    if constexpr (kTerms != Terms::kMax && kLanes >= kBlock) {
      for (; left >= kBlock; left -= kBlock, at = at.after(kBlock, apart), out += kBlock) {
        block_of_lines(at, apart, length, out);
      }
    }
    for (; left > 0; --left, at = at.after(1, apart)) *out++ = hn::GetLane(one_line(at, length));
  }

  template <int kCount>
  static HWY_INLINE void vectors_across(const Instruction& instruction, Cursor at, T* out) {
    V totals[kCount];
    reduce<kCount>(at, kNextVector, step_of(instruction.depth), instruction.depth.size, totals);
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) hn::StoreU(totals[i], D(), out + (i * kLanes));
  }

  // The last vector may run over into the next line, which is written after it.
  static void across(const Instruction& instruction, Cursor at, T* out) {
    int64_t left = divide_up(instruction.columns.size, kLanes);
    for (; left >= 4; left -= 4, at = at.after(4, kNextVector), out += 4 * kLanes) {
      vectors_across<4>(instruction, at, out);
    }
    if (left >= 2) vectors_across<2>(instruction, at, out);
    if (left % 2 == 1) {
      vectors_across<1>(instruction, at.after(left - 1, kNextVector), out + ((left - 1) * kLanes));
    }
  }

  static HWY_INLINE Cursor first_of(const Instruction& instruction, const Frame<T>& frame,
                                    int64_t row) {
    return {frame[instruction.in[0]].at(row).data, frame[instruction.in[1]].at(row).data};
  }

  template <auto kLine>
  static void by_lines(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    const Loop& lines = instruction.lines;
    for (int64_t row = 0; row < rows; ++row) {
      for (int plane = 0; plane < instruction.planes; ++plane) {
        const Offsets start = instruction.start_of(plane);
        const Cursor at = first_of(instruction, frame, row).after(1, {start.in[0], start.in[1]});
        T* out = frame[instruction.out].at(row, start.out).data;
        for (int64_t line = 0; line < lines.size; ++line) {
          kLine(instruction, at.after(line, step_of(lines)), out + (line * lines.stride.out));
        }
      }
    }
  }

  // It stores a whole vector, since a load of one would wait for a narrower store.
  static void whole_row(const Instruction& instruction, const Frame<T>& frame, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
      hn::StoreU(one_line(first_of(instruction, frame, row), instruction.depth.size), D(),
                 frame[instruction.out].at(row).data);
    }
  }

  static void list(RowKernels<T>& kernels) {
    kernels.row_wise[reduction_kernel(kTerms, Direction::kWholeRow)] = &whole_row;
    kernels.row_wise[reduction_kernel(kTerms, Direction::kAlong)] = &by_lines<along>;
    kernels.row_wise[reduction_kernel(kTerms, Direction::kAcross)] = &by_lines<across>;
  }
};
// NOLINTEND(misc-no-recursion)
// NOLINTEND(*-avoid-c-arrays)

template <class T>
struct Reductions {
  using D = typename Vectors<T>::D;

  // Sums the rows first, so that a long total does not swallow each small term.
  static void add_rows(Matrix<T> rows, int64_t count, int64_t width, T* sum) {
    for (int64_t column = 0; column < width; column += Vectors<T>::kLanes) {
      auto partial = hn::LoadU(D(), rows.data + column);
      for (int64_t row = 1; row < count; ++row) {
        partial = partial + hn::LoadU(D(), rows.at(row).data + column);
      }
      hn::StoreU(partial + hn::LoadU(D(), sum + column), D(), sum + column);
    }
  }

  static void list(RowKernels<T>& kernels) {
    Reduction<T, Terms::kMax>::list(kernels);
    Reduction<T, Terms::kSum>::list(kernels);
    Reduction<T, Terms::kSumOfProducts>::list(kernels);
    Reduction<T, Terms::kSumScaledBySplat>::list(kernels);
    kernels.add_rows = &add_rows;
  }
};

}  // namespace tenter::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
