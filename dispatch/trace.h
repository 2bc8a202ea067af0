#pragma once

#include <tenter/hookable.h>

#include <functional>

namespace tenter::detail {

// While one lives, it hears of every tenter module that its thread calls. Plain calls have no time
// to look for it, so it sends all calls in the process down the hooked path.
class Trace {
 public:
  explicit Trace(std::function<void(const Hookable&)> on_call);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  static bool active();
  static void report(const Hookable& module);

 private:
  std::function<void(const Hookable&)> on_call_;
  const Trace* outer_;
};

}  // namespace tenter::detail
