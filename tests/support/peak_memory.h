#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/alloc_cpu.h>

#include <algorithm>
#include <atomic>
#include <functional>

namespace tenter::testing {

// The most bytes that the CPU tensors which `run` makes hold at one time.
inline size_t peak_tensor_bytes(const std::function<void()>& run) {
  struct Counts {
    std::atomic<size_t> now = 0, peak = 0;
  };
  // In front of the data, because oneDNN frees by the data's address alone.
  struct alignas(64) Header {
    size_t size;
    std::shared_ptr<Counts> counts;
  };
  struct Counting final : c10::Allocator {
    c10::DataPtr allocate(size_t size) override {
      counts->peak = std::max<size_t>(counts->peak, counts->now += size);
      void* const data = new (c10::alloc_cpu(sizeof(Header) + size)) Header{size, counts} + 1;
      return {data, data, raw_deleter(), c10::kCPU};
    }
    c10::DeleterFnPtr raw_deleter() const override {
      return [](void* data) {
        Header* const header = static_cast<Header*>(data) - 1;
        header->counts->now -= header->size;
        header->~Header();
        c10::free_cpu(header);
      };
    }
    void copy_data(void* to, const void* from, size_t size) const override {
      default_copy_data(to, from, size);
    }

    std::shared_ptr<Counts> counts;
  };
  static Counting counting;  // Tensors keep its address.
  counting.counts = std::make_shared<Counts>();
  const std::unique_ptr<c10::Allocator, void (*)(c10::Allocator*)> restore(
      c10::GetCPUAllocator(), [](c10::Allocator* usual) { c10::SetCPUAllocator(usual); });
  c10::SetCPUAllocator(&counting);
  run();
  return counting.counts->peak;
}

}  // namespace tenter::testing
