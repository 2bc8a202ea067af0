#include "tests/kernels/thread_pool.h"

#include <algorithm>
#include <thread>
#include <vector>

#include "cells/cpu/pool.h"

namespace tenter {
namespace {

// A task runs on a new thread, which has no others to share with.
thread_local int pool_size = 1;

}  // namespace

void testing::set_threads(int count) { pool_size = count; }

int cpu::available_threads() { return pool_size; }

void cpu::run_on_pool(int count, absl::FunctionRef<void(int)> task) {
  const int threads = std::min(count, pool_size);
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (int first = 0; first < threads; ++first) {
    running.emplace_back([=] {
      for (int index = first; index < count; index += threads) task(index);
    });
  }
}

}  // namespace tenter
