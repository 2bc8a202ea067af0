#include "dispatch/hook_barrier.h"

#include <utility>

namespace tenter::detail {
namespace {
thread_local const HookBarrier* innermost_barrier = nullptr;
}  // namespace

HookBarrier::HookBarrier(std::function<void(const Hookable&)> on_hooked_call)
    : on_hooked_call_(std::move(on_hooked_call)), outer_(std::exchange(innermost_barrier, this)) {}

HookBarrier::~HookBarrier() { innermost_barrier = outer_; }

bool HookBarrier::active() { return innermost_barrier != nullptr; }

void HookBarrier::report(const Hookable& module) {
  if (innermost_barrier != nullptr) innermost_barrier->on_hooked_call_(module);
}

}  // namespace tenter::detail
