#include "cells/runtime/large_blocks.h"

#include <c10/core/CPUAllocator.h>

#include <algorithm>
#include <list>
#include <memory>
#include <mutex>

#include "cells/cpu/memory.h"

namespace tenter::runtime {
namespace {

struct Block {
  c10::DataPtr whole;
  void* data;
  size_t bytes;
  bool may_be_kept;
};

class IdleBlocks {
 public:
  std::list<Block> take(size_t bytes) {
    std::list<Block> taken;
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(blocks_, bytes, &Block::bytes);
    if (found == blocks_.end()) return taken;
    bytes_ -= bytes;
    taken.splice(taken.end(), blocks_, found);
    return taken;
  }

  void keep(Block block) {
    std::list<Block> dropped;  // After the lock.
    const std::scoped_lock lock(mutex_);
    bytes_ += blocks_.emplace_front(std::move(block)).bytes;
    while (bytes_ > kMostIdleBytes) {
      bytes_ -= blocks_.back().bytes;
      dropped.splice(dropped.end(), blocks_, std::prev(blocks_.end()));
    }
  }

  size_t clear() {
    const std::scoped_lock lock(mutex_);
    blocks_.clear();
    return std::exchange(bytes_, 0);
  }

 private:
  std::mutex mutex_;
  std::list<Block> blocks_;  // The latest first.
  size_t bytes_ = 0;
};

IdleBlocks& idle_blocks() {
  static auto* const blocks = new IdleBlocks;  // Tensors may outlive statics.
  return *blocks;
}

// It starts on a huge page. Else its two ends would take 512 small ones, each a fault of its own.
Block fresh_block(size_t bytes, bool may_be_kept) {
  size_t room = bytes + cpu::kHugePageBytes;
  c10::DataPtr whole = c10::GetCPUAllocator()->allocate(sizeof(Block) + room);
  void* data = static_cast<Block*>(whole.get()) + 1;
  std::align(cpu::kHugePageBytes, bytes, data, room);
  cpu::prefer_huge_pages(data, bytes);
  return {std::move(whole), data, bytes, may_be_kept};
}

// While a block is in use, it lies just before its data. So that is its own context, as LibTorch
// expects of ordinary memory.
c10::DataPtr lend(Block block) {
  void* const data = block.data;
  std::construct_at(static_cast<Block*>(data) - 1, std::move(block));
  const auto give_back = [](void* start) {
    Block returned = std::move(*(static_cast<Block*>(start) - 1));
    if (returned.may_be_kept) idle_blocks().keep(std::move(returned));
  };
  return {data, data, give_back, at::kCPU};
}

}  // namespace

c10::DataPtr allocate_large_block(size_t bytes) {
  const bool may_be_kept =
      bytes <= kMostIdleBytes && c10::GetCPUAllocator() == c10::GetDefaultCPUAllocator();
  std::list<Block> idle = may_be_kept ? idle_blocks().take(bytes) : std::list<Block>();
  return lend(idle.empty() ? fresh_block(bytes, may_be_kept) : std::move(idle.front()));
}

size_t free_idle_blocks() { return idle_blocks().clear(); }

}  // namespace tenter::runtime
