// The memory of a call's large CPU tensors. Fresh pages cost more than the arithmetic that fills
// them, and a training loop asks for the same sizes again and again, so the latest blocks are kept.
#pragma once

#include <c10/core/Allocator.h>
#include <tenter/export.h>

namespace tenter::runtime {

inline constexpr size_t kSmallestLargeBlock = size_t{4} << 20U;
inline constexpr size_t kMostIdleBytes = size_t{128} << 20U;

// Uninitialised, on huge pages, and from LibTorch's allocator for the CPU. Only blocks of its
// default one are kept.
c10::DataPtr allocate_large_block(size_t bytes);

// Returns how many bytes were kept.
TENTER_API size_t free_idle_blocks();

}  // namespace tenter::runtime
