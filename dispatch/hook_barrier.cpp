#include "dispatch/hook_barrier.h"

#include <utility>

namespace tenter::detail {
namespace {
thread_local HookBarrier* innermost_barrier = nullptr;
}  // namespace

HookBarrier::HookBarrier() : outer_(std::exchange(innermost_barrier, this)) {}

HookBarrier::~HookBarrier() { innermost_barrier = outer_; }

HookBarrier* HookBarrier::current() { return innermost_barrier; }

}  // namespace tenter::detail
