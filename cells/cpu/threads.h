// Shares work between the pool's threads.
#pragma once

#include <absl/functional/function_ref.h>

#include <algorithm>
#include <cstdint>

#include "cells/cpu/pool.h"

namespace tenter::cpu {

// Flushes denormals in `body` and in its tasks, or not. Only such a body may run tasks.
void run_in_float_mode(bool flush, absl::FunctionRef<void()> body);

// As run_on_pool(), in the mode of the body.
void run_tasks(int count, absl::FunctionRef<void(int)> task);

// Work is counted in multiply-adds. A fork and join takes about as long as half this many.
inline constexpr int64_t kWorkPerThread = int64_t{1} << 18U;
// What one element of a row-wise operation or a copy counts for.
inline constexpr int64_t kWorkPerElement = 8;

inline int worthwhile_threads(int threads, int64_t items, int64_t work) {
  return static_cast<int>(
      std::max<int64_t>(1, std::min<int64_t>({threads, items, work / kWorkPerThread})));
}

// Calls body(part, begin, end) on even shares of `items`, using as many threads as `work` repays.
template <class Body>
void share(int threads, int64_t items, int64_t work, const Body& body) {
  const int parts = threads == 1 ? 1 : worthwhile_threads(threads, items, work);
  if (parts == 1) {
    body(0, 0, items);
  } else {
    run_tasks(parts,
              [&](int part) { body(part, items * part / parts, items * (part + 1) / parts); });
  }
}

}  // namespace tenter::cpu
