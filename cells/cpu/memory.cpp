#include "cells/cpu/memory.h"

#include <sys/mman.h>

namespace tenter::cpu {

void prefer_huge_pages(void* data, size_t bytes) {
  constexpr size_t kHugePage = size_t{2} << 20U;
  if (std::align(kHugePage, kHugePage, data, bytes) == nullptr) return;
  // Only advice: where the kernel declines, small pages serve.
  madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

}  // namespace tenter::cpu
