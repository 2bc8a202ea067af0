#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>

namespace tenter::cpu {

inline constexpr size_t kHugePageBytes = size_t{2} << 20U;

// Asks for huge pages under a large new block. Touching fresh memory 4 KiB at a time costs more
// than the arithmetic that fills it.
void prefer_huge_pages(void* data, size_t bytes);

// Uninitialised memory that starts on a cache line.
template <class T>
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(int64_t count)
      : data_(static_cast<T*>(::operator new(count * sizeof(T), kCacheLine))) {
    prefer_huge_pages(data(), count * sizeof(T));
  }

  T* data() const { return data_.get(); }

 private:
  static constexpr std::align_val_t kCacheLine{64};
  struct Free {
    void operator()(T* data) const { ::operator delete(data, kCacheLine); }
  };

  std::unique_ptr<T, Free> data_;
};

}  // namespace tenter::cpu
