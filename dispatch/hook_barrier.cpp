#include "dispatch/hook_barrier.h"

#include <utility>

namespace tenter::detail {
namespace {
thread_local const HookBarrier* innermost = nullptr;
}  // namespace

HookBarrier::HookBarrier(std::function<void(const Hookable&)> on_hooked_call)
    : on_hooked_call_(std::move(on_hooked_call)), outer_(std::exchange(innermost, this)) {}

HookBarrier::~HookBarrier() { innermost = outer_; }

void HookBarrier::report(const Hookable& module) {
  if (innermost != nullptr) innermost->on_hooked_call_(module);
}

}  // namespace tenter::detail
