// How a generated row program reaches its rows.
#pragma once

#include "cells/cuda/kernels/arguments.h"
#include "cells/cuda/kernels/math.h"

namespace tenter::cuda {

// Some rows of the batch at one step, and the calling thread's place among those that share them.
template <class Index>
struct Rows {
  int step;
  int steps;
  long long first_row;
  Index rows;
  Index worker;
  Index workers;
  char* locals;
  bool writes_globals;  // The blocks of a cluster compute the same rows, and one writes them out.

  TENTER_DEVICE Rows at_step(int other) const {
    Rows moved = *this;
    moved.step = other;
    return moved;
  }
};

// The whole batch, shared by all blocks of a layer of the launch.
TENTER_DEVICE Rows<long long> whole_batch(const Call& call, int threads, int step) {
  const long long block = threads;
  return {step,
          call.steps,
          0,
          call.batch,
          (block * block_index()) + thread_index(),
          block * block_count(),
          call.locals,
          true};
}

// The counter only grows, so it needs no reset; the difference survives its wrapping.
TENTER_DEVICE void await_arrivals(const unsigned* counter, unsigned expected) {
  while (static_cast<int>(arrivals(counter) - expected) < 0) {
  }
}

// Over the lanes whose numbers differ only in the bits of kLanes.
template <int kLanes = kWarpSize - 1>
TENTER_DEVICE Real warp_sum(Real value) {
  TENTER_UNROLL
  for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2) {
    if ((lanes & kLanes) != 0) value += shuffle_xor(value, lanes);
  }
  return value;
}

// A NaN wins.
TENTER_DEVICE Real larger(Real a, Real b) { return a > b || a != a ? a : b; }

template <int kLanes = kWarpSize - 1>
TENTER_DEVICE Real warp_max(Real value) {
  TENTER_UNROLL
  for (int lanes = kWarpSize / 2; lanes > 0; lanes /= 2) {
    if ((lanes & kLanes) != 0) value = larger(value, shuffle_xor(value, lanes));
  }
  return value;
}

// The last argument alone decides the precision, which for a long sum is more than Real's.
template <class Total>
TENTER_DEVICE Total multiply_add(decltype(Total()) a, decltype(Total()) b, Total c) {
  return fma(a, b, c);
}

// Unsigned, which makes a division by a constant cheaper.
TENTER_DEVICE int digit(unsigned column, unsigned unit, unsigned size) {
  return static_cast<int>(column / unit % size);
}

// From 0 to length - 1, whatever the index is.
TENTER_DEVICE int place_of(Real index, int length) {
  if (index >= static_cast<Real>(length)) return length - 1;
  return index > 0 ? static_cast<int>(index) : 0;
}

// A tensor. `ahead` counts steps on from the rows' own. If its columns are known to be neighbours,
// all gates of a row share one address register.
template <class T, bool kDense = true>
struct Global {
  using Element = T;

  const View& view;

  template <class Index>
  TENTER_DEVICE T* address(const Rows<Index>& at, int ahead, Index row, int column) const {
    return static_cast<T*>(view.data) + ((at.step + ahead) * view.step) +
           ((at.first_row + row) * view.row) + (kDense ? column : column * view.column);
  }
  template <class Index>
  TENTER_DEVICE Real read(const Rows<Index>& at, int ahead, Index row, int column) const {
    return widen(load(address(at, ahead, row, column)));
  }
  // Asks for the next step's value, which the loop would otherwise wait for.
  template <class Index>
  TENTER_DEVICE void expect(const Rows<Index>& at, int ahead, Index row, int column) const {
    if (at.step + ahead + 1 < at.steps) prefetch(address(at, ahead + 1, row, column));
  }
  template <class Index>
  TENTER_DEVICE void write(const Rows<Index>& at, int ahead, Index row, int column,
                           Real value) const {
    if (at.writes_globals) store(address(at, ahead, row, column), narrow(value, T{}));
  }
  template <class Index>
  TENTER_DEVICE void add(const Rows<Index>& at, int ahead, Index row, int column,
                         Real value) const {
    if (at.writes_globals) write(at, ahead, row, column, read(at, ahead, row, column) + value);
  }
};

// A value of the loop's own. It has kCopies, which the steps use in turn, of kParts, which add up.
template <class T, long long kRowBytes, long long kOffset, int kStride, int kCopies, int kParts>
struct Local {
  using Element = T;
  static constexpr int kPartCount = kParts;
  static constexpr int kPaddedWidth = kStride;

  template <class Index>
  static TENTER_DEVICE T* address(const Rows<Index>& at, int ahead, Index row, int column,
                                  int part = 0) {
    const int copy = static_cast<unsigned>(at.step + ahead) % kCopies;
    const int element = (((copy * kParts) + part) * kStride) + column;
    return reinterpret_cast<T*>(at.locals + (row * static_cast<Index>(kRowBytes)) + kOffset) +
           element;
  }
  template <class Index>
  static TENTER_DEVICE Real read(const Rows<Index>& at, int ahead, Index row, int column) {
    Real sum = widen(load(address(at, ahead, row, column)));
    TENTER_UNROLL
    for (int part = 1; part < kParts; ++part) {
      sum += widen(load(address(at, ahead, row, column, part)));
    }
    return sum;
  }
  template <class Index>
  static TENTER_DEVICE void write(const Rows<Index>& at, int ahead, Index row, int column,
                                  Real value) {
    store(address(at, ahead, row, column), narrow(value, T{}));
  }
  template <class Index>
  static TENTER_DEVICE void add(const Rows<Index>& at, int ahead, Index row, int column,
                                Real value) {
    write(at, ahead, row, column, read(at, ahead, row, column) + value);
  }
};

}  // namespace tenter::cuda
