#pragma once

#include <tenter/hookable.h>

namespace tenter::detail {

// While one lives, a hooked call on its thread goes to `on_hooked_call` before any hook runs. That
// function throws to abandon the call. This is how a trial run finds hooks without running them.
// Such a run is hidden from observers, and goes through original bodies instead of compiled ones.
class HookBarrier {
 public:
  explicit HookBarrier(std::function<void(const Hookable&)> on_hooked_call);
  HookBarrier(const HookBarrier&) = delete;
  HookBarrier& operator=(const HookBarrier&) = delete;
  ~HookBarrier();

  static bool active();
  static void report(const Hookable& module);

 private:
  std::function<void(const Hookable&)> on_hooked_call_;
  const HookBarrier* outer_;
};

}  // namespace tenter::detail
