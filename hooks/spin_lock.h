#pragma once

#include <atomic>
#include <thread>

namespace tenter::detail {

// For sections of a few instructions. It costs one atomic operation, where a mutex costs two.
class SpinLock {
 public:
  void lock() {
    while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_{false};
};

}  // namespace tenter::detail
