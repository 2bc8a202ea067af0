// What a generated thread program needs: a thread that owns some numbers of the state for the whole
// sequence, and keeps them and its addresses in registers.
#pragma once

#include "cells/cuda/kernels/rows.h"

namespace tenter::cuda {

// A resident step is shorter than a load from the card's memory.
inline constexpr int kPrefetchedSteps = 3;

// The assembler would work a number out again at each step, if it knew how.
template <class T>
TENTER_DEVICE T kept_in_register(T value) {
  return shuffle_xor(value, 0);
}

// A thread past the last row or unit repeats that one, so that it may load, but writes nothing.
struct Owner {
  long long row;
  int place;  // Among the threads of the row.
  bool writes;
};

// A thread's place in a tensor, which moves on with the steps. The runner sees to it that the
// stride fits an int, so that one instruction moves it.
template <class T>
struct Cursor {
  T* place;
  int stride;

  // Before the steps, with the whole warp. The assembler would load a stride that all lanes share.
  TENTER_DEVICE void keep_stride() { stride = kept_in_register(place == nullptr ? 0 : stride); }

  // Not yet widened, which would wait for the load.
  TENTER_DEVICE T fetch(int offset) const { return load(place + offset); }
  TENTER_DEVICE void write(int offset, Real value) const {
    store(place + offset, narrow(value, T{}));
  }
  TENTER_DEVICE void advance() { place = pinned(place + as_if_changed(stride)); }
};

template <class T>
TENTER_DEVICE Cursor<T> cursor_at(const Global<T>& array, const Owner& owner, int column) {
  return {pinned(static_cast<T*>(array.view.data) + (owner.row * array.view.row) + column),
          static_cast<int>(array.view.step)};
}

// Asks the L2 cache for the inputs of later steps. Neighbouring units would all ask for the same
// bytes, so the lanes of a group take one of the kInputs each.
template <int kInputs>
class Prefetcher {
  static constexpr int kRounds = (kInputs + kGroupUnits - 1) / kGroupUnits;

 public:
  // For each input in turn, before the steps.
  template <class T>
  TENTER_DEVICE void aim(int input, const Cursor<T>& cursor, int offset) {
    const long long stride = cursor.stride;
    const int lane = input % kGroupUnits;
    if (lane > 0 && lane != digit(thread_index(), kGroupRows, kGroupUnits)) return;
    strides_.items[input / kGroupUnits] = stride * static_cast<long long>(sizeof(T));
    next_.items[input / kGroupUnits] =
        reinterpret_cast<const char*>(cursor.place + offset + (kPrefetchedSteps * stride));
  }

  TENTER_DEVICE void start() {
    TENTER_UNROLL
    for (int i = 0; i < kRounds; ++i) strides_.items[i] = kept_in_register(strides_.items[i]);
  }

  TENTER_DEVICE void ask() {
    TENTER_UNROLL
    for (int i = 0; i < kRounds; ++i) {
      prefetch(next_.items[i]);
      next_.items[i] += strides_.items[i];
    }
  }

 private:
  Array<const char*, (kRounds > 0 ? kRounds : 1)> next_;
  Array<long long, (kRounds > 0 ? kRounds : 1)> strides_;
};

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
