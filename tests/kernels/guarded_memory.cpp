#include "tests/kernels/guarded_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <new>

#include "cells/ir/arithmetic.h"

namespace tenter::testing {
namespace {

size_t page_bytes() { return sysconf(_SC_PAGESIZE); }

std::mutex buffers_mutex;

auto& buffers() {
  static auto* const all = new std::map<void*, std::unique_ptr<GuardedMemory>>;
  return *all;
}

}  // namespace

GuardedMemory::GuardedMemory(size_t bytes, Edge edge)
    : usable_bytes_(ir::round_up(std::max<size_t>(bytes, 1), page_bytes())) {
  void* all = mmap(nullptr, usable_bytes_ + (2 * page_bytes()), PROT_NONE,
                   MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (all == MAP_FAILED) throw std::bad_alloc();
  usable_ = static_cast<std::byte*>(all) + page_bytes();
  if (mprotect(usable_, usable_bytes_, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
  std::memset(usable_, 0xff, usable_bytes_);
  data_ = usable_ + (edge == Edge::kEnd ? usable_bytes_ - bytes : 0);
}

GuardedMemory::~GuardedMemory() {
  munmap(usable_ - page_bytes(), usable_bytes_ + (2 * page_bytes()));
}

void GuardedMemory::forbid_writes() const {
  if (mprotect(usable_, usable_bytes_, PROT_READ) != 0) throw std::bad_alloc();
}

}  // namespace tenter::testing

void* operator new(size_t bytes, std::align_val_t alignment) {
  using tenter::testing::GuardedMemory;
  auto memory = std::make_unique<GuardedMemory>(
      tenter::ir::round_up(bytes, static_cast<int64_t>(alignment)), GuardedMemory::Edge::kEnd);
  void* data = memory->data();
  const std::scoped_lock lock(tenter::testing::buffers_mutex);
  tenter::testing::buffers()[data] = std::move(memory);
  return data;
}

void operator delete(void* data, std::align_val_t /*alignment*/) noexcept {
  const std::scoped_lock lock(tenter::testing::buffers_mutex);
  tenter::testing::buffers().erase(data);
}
