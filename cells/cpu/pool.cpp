#include "cells/cpu/pool.h"

#include <ATen/Parallel.h>

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "Compile this file with OpenMP: without it at::parallel_for silently uses one thread."
#endif

namespace tenter::cpu {

int available_threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void run_on_pool(int count, absl::FunctionRef<void(int)> task) {
  at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) task(static_cast<int>(index));
  });
}

}  // namespace tenter::cpu
