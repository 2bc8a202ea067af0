#include "tests/cuda/emulator/memory.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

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

  c10::DataPtr allocate(size_t bytes) override {
    // The gap keeps an overrun from landing in the next tensor.
    void* data = std::memset(c10::alloc_cpu(bytes + kGap), kPoison, bytes + kGap);
    const std::scoped_lock lock(mutex_);
    sizes_[address_of(data)] = bytes;
    return {data, data, &release, c10::kCPU};
  }

  c10::DeleterFnPtr raw_deleter() const override { return &release; }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

  bool contains(const void* address, size_t bytes) {
    const std::scoped_lock lock(mutex_);
    const auto block = sizes_.lower_bound(address_of(address));
    return block != sizes_.end() && address_of(address) + bytes <= block->first + block->second;
  }

 private:
  static constexpr size_t kGap = 4096;

  static uintptr_t address_of(const void* pointer) { return reinterpret_cast<uintptr_t>(pointer); }

  static void release(void* data) {
    const std::scoped_lock lock(instance().mutex_);
    instance().sizes_.erase(address_of(data));
    c10::free_cpu(data);
  }

  std::mutex mutex_;
  std::map<uintptr_t, size_t, std::greater<>> sizes_;
};

}  // namespace

TrackedTensors::TrackedTensors() : before_(c10::GetCPUAllocator()) {
  c10::SetCPUAllocator(&TrackingAllocator::instance());
}

TrackedTensors::~TrackedTensors() { c10::SetCPUAllocator(before_); }

bool TrackedTensors::contain(const void* address, size_t bytes) {
  return TrackingAllocator::instance().contains(address, bytes);
}

}  // namespace tenter::testing
