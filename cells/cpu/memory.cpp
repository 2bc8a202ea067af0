#include "cells/cpu/memory.h"

#include <sys/mman.h>

namespace tenter::cpu {

void prefer_huge_pages(void* data, size_t bytes) {
  if (std::align(kHugePageBytes, kHugePageBytes, data, bytes) == nullptr) return;
  // Only advice: where the kernel declines, small pages serve.
  madvise(data, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace tenter::cpu
