#include "cells/cpu/memory.h"

#include <sys/mman.h>

#include <algorithm>

#include "cells/cpu/pool.h"

namespace tenter::cpu {

void prefer_huge_pages(void* data, size_t bytes) {
  if (std::align(kHugePageBytes, kHugePageBytes, data, bytes) == nullptr) return;
  // Only advice: where the kernel declines, small pages serve.
  madvise(data, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

void touch_huge_pages(void* data, size_t bytes) {
  const size_t pages = bytes / kHugePageBytes;
  const size_t threads = std::min<size_t>(available_threads(), pages);
  if (threads < 2) return;
  run_on_pool(static_cast<int>(threads), [&](int thread) {
    for (size_t page = thread; page < pages; page += threads)
      static_cast<char*>(data)[page * kHugePageBytes] = 0;
  });
}

}  // namespace tenter::cpu
