#include "tests/cuda/emulator/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>
#include <sys/mman.h>

#include <cstring>
#include <map>
#include <mutex>

namespace tenter::testing {
namespace {

class TrackingAllocator final : public c10::Allocator {
 public:
  static TrackingAllocator& instance() {
    static auto* const allocator = new TrackingAllocator;  // Tensors may outlive any static.
    return *allocator;
  }

  c10::DataPtr allocate(size_t bytes) override { return allocate(bytes, c10::kCPU); }

  c10::DataPtr allocate(size_t bytes, c10::Device device) {
    // The gap keeps an overrun from landing in the next tensor.
    void* data = bytes < kSparseBytes
                     ? std::memset(c10::alloc_cpu(bytes + kGap), kPoison, bytes + kGap)
                     : mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    const std::scoped_lock lock(mutex_);
    blocks_[address_of(data)] = {bytes, device.index()};
    return {data, data, &release, device};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool contains(const void* address, size_t bytes, int device) {
    const std::scoped_lock lock(mutex_);
    const auto block = blocks_.lower_bound(address_of(address));
    return block != blocks_.end() &&
           address_of(address) + bytes <= block->first + block->second.bytes &&
           block->second.device == device;
  }

 private:
  struct Block {
    size_t bytes;
    int device;
  };

  static constexpr size_t kGap = 4096;
  // From this size on, only the pages that are touched take memory.
  static constexpr size_t kSparseBytes = size_t{1} << 32U;

  static uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  static void release(void* data) {
    const std::scoped_lock lock(instance().mutex_);
    const size_t bytes = instance().blocks_.extract(address_of(data)).mapped().bytes;
    bytes < kSparseBytes ? c10::free_cpu(data) : static_cast<void>(munmap(data, bytes));
  }

  std::mutex mutex_;
  std::map<uintptr_t, Block, std::greater<>> blocks_;
};

}  // namespace

TrackedTensors::TrackedTensors() : before_(c10::GetCPUAllocator()) {
  c10::SetCPUAllocator(&TrackingAllocator::instance());
}

TrackedTensors::~TrackedTensors() { c10::SetCPUAllocator(before_); }

c10::DataPtr TrackedTensors::allocate(size_t bytes, c10::Device device) {
  return TrackingAllocator::instance().allocate(bytes, device);
}

bool TrackedTensors::contain(const void* address, size_t bytes, int device) {
  return TrackingAllocator::instance().contains(address, bytes, device);
}

}  // namespace tenter::testing
