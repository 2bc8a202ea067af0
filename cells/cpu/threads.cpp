#include "cells/cpu/threads.h"

#include <ATen/Parallel.h>

#include "cells/cpu/denormals.h"

#if AT_PARALLEL_OPENMP && !defined(_OPENMP)
#error "Compile this file with OpenMP: without it at::parallel_for silently uses one thread."
#endif

namespace tenter::cpu {

namespace {
thread_local unsigned callers_mode = 0;
}  // namespace

int available_threads() { return at::in_parallel_region() ? 1 : at::get_num_threads(); }

void run_flushed(absl::FunctionRef<void()> body) {
  callers_mode = float_mode();
  const FlushDenormals flush;
  body();
}

void run_tasks(int count, absl::FunctionRef<void(int)> task) {
  // A thread that the pool starts now keeps this one's mode for life, also in LibTorch's own work.
  const InFloatMode as_the_caller_had_it(callers_mode);
  at::parallel_for(0, count, 1, [&](int64_t begin, int64_t end) {
    const FlushDenormals flush;
    for (int64_t index = begin; index < end; ++index) task(static_cast<int>(index));
  });
}

}  // namespace tenter::cpu
