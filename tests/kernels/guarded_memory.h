// Memory between two pages that fault at any access. The sanitizers cannot see into machine code.
//
// The kernels' own buffers get such memory too, through the aligned operator new.
#pragma once

#include <cstddef>
#include <cstdint>

namespace tenter::testing {

// All of its bits are set at first, which makes every number a NaN.
class GuardedMemory {
 public:
  enum class Edge : uint8_t { kStart, kEnd };

  // That edge touches a guard.
  GuardedMemory(size_t bytes, Edge edge);
  GuardedMemory(const GuardedMemory&) = delete;
  GuardedMemory& operator=(const GuardedMemory&) = delete;
  ~GuardedMemory();

  void* data() const { return data_; }
  void forbid_writes() const;

 private:
  size_t usable_bytes_;
  std::byte* usable_;
  void* data_;
};

}  // namespace tenter::testing
