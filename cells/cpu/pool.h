// LibTorch's intra-op threads, without its headers.
#pragma once

#include <absl/functional/function_ref.h>

namespace tenter::cpu {

// 1 inside a parallel region.
int available_threads();

// Calls task(0) to task(count - 1). They may run one after another, so none may wait for another.
void run_on_pool(int count, absl::FunctionRef<void(int)> task);

}  // namespace tenter::cpu
