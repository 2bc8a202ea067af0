// Takes the place of cells/cpu/pool.cpp under the sanitizers, which cannot see OpenMP's barriers.
#include <thread>
#include <vector>

#include "cells/cpu/pool.h"

namespace tenter::cpu {

int available_threads() { return 3; }

void run_on_pool(int count, absl::FunctionRef<void(int)> task) {
  std::vector<std::jthread> threads;
  for (int index = 1; index < count; ++index) threads.emplace_back(task, index);
  task(0);
}

}  // namespace tenter::cpu
