#include "tests/support/allocations.h"

#include <cstdlib>
#include <new>

namespace {
thread_local int64_t count = 0;
thread_local int64_t total_bytes = 0;

void* counted(void* memory, size_t bytes) {
  ++count;
  total_bytes += static_cast<int64_t>(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
}  // namespace

int64_t tenter::testing::allocation_count() { return count; }
int64_t tenter::testing::allocated_bytes() { return total_bytes; }

void* operator new(size_t bytes) { return counted(std::malloc(bytes == 0 ? 1 : bytes), bytes); }
// AddressSanitizer has its own of this form, whose memory the functions below could not free.
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void* operator new(size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<size_t>(alignment);
  return counted(std::aligned_alloc(unit, ((bytes / unit) + 1) * unit), bytes);
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
