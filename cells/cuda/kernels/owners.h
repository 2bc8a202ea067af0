// What a generated thread program needs: a thread that owns some numbers of the state for the whole
// sequence, and keeps them and its addresses in registers.
#pragma once

#include "cells/cuda/kernels/rows.h"

namespace tenter::cuda {

// A thread past the last row or unit repeats that one, so that it may load, but writes nothing.
struct Owner {
  long long row;
  int place;  // Among the threads of the row.
  bool writes;
};

// A thread's place in a tensor, which moves on with the steps. The runner sees to it that a row's
// elements in a chunk are within an int of each other, which halves the work on addresses.
template <class T>
struct Cursor {
  T* row;
  int index;

  // Not yet widened, which would wait for the load.
  TENTER_DEVICE T fetch(int offset) const { return load(row + index + offset); }
  TENTER_DEVICE void write(int offset, Real value) const {
    store(row + index + offset, narrow(value, T{}));
  }
  // It may wrap after the last step.
  TENTER_DEVICE void advance(const View& view) {
    index = pinned(static_cast<int>(index + static_cast<unsigned>(view.step)));
  }
};

template <class T>
TENTER_DEVICE Cursor<T> cursor_at(const Global<T>& array, const Owner& owner, int column) {
  return {pinned(static_cast<T*>(array.view.data) + (owner.row * array.view.row)), column};
}

// The including file defines kLoopThreads. Without a product no thread waits for another, so the
// threads of all rows lie end to end. Returns false, and counts off this program's blocks, if
// `block` belongs to a later one.
template <class Thread, class Params>
TENTER_DEVICE bool run_channels(const Params& p, long long& block) {
  const long long threads = p.call.batch * Thread::kThreads;
  const long long blocks = (threads + kLoopThreads - 1) / kLoopThreads;
  if (block >= blocks) {
    block -= blocks;
    return false;
  }
  const long long index = (block * kLoopThreads) + thread_index();
  const bool is_inside = index < threads;
  const Owner owner{is_inside ? index / Thread::kThreads : p.call.batch - 1,
                    static_cast<int>(index % Thread::kThreads), is_inside};
  Thread own{};
  own.enter(p, owner);
  TENTER_NO_UNROLL
  for (int left = p.call.steps; left > 0; left -= Thread::kAhead) {
    // A step is much shorter than a load from memory, so each has a slot for a later one's inputs.
    TENTER_UNROLL
    for (int slot = 0; slot < Thread::kAhead; ++slot) {
      if (slot >= left) break;
      own.compute0(slot);
      own.access0(p, slot, slot + Thread::kAhead < left);
    }
  }
  own.leave(p, owner);
  return true;
}

}  // namespace tenter::cuda
