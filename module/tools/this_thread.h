#pragma once

#include <atomic>
#include <cstdint>

namespace tenter::detail {

// Unlike a std::thread::id, it never passes to a later thread.
inline uint64_t this_thread_number() {
  static std::atomic<uint64_t> last{0};
  thread_local const uint64_t number = ++last;
  return number;
}

}  // namespace tenter::detail
