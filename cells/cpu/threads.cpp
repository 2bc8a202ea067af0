#include "cells/cpu/threads.h"

#include "cells/cpu/denormals.h"

namespace tenter::cpu {

namespace {
thread_local unsigned callers_mode = 0;
}  // namespace

void run_in_float_mode(bool flush, absl::FunctionRef<void()> body) {
  const auto mode = InFloatMode::flushing(flush);
  callers_mode = mode.before();
  body();
}

void run_tasks(int count, absl::FunctionRef<void(int)> task) {
  const unsigned bodys_mode = float_mode();
  // A thread that the pool starts now keeps this one's mode for life, also in LibTorch's own work.
  const InFloatMode as_the_caller_had_it(callers_mode);
  run_on_pool(count, [&](int index) {
    const InFloatMode mode(bodys_mode);
    callers_mode = mode.before();  // For a task that has tasks of its own.
    task(index);
  });
}

}  // namespace tenter::cpu
