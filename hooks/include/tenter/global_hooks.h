// Hooks on every tenter module in the process. They run before a module's own hooks of that kind.
//
//   auto handle = tenter::register_module_forward_hook(
//       [](tenter::Call& call) { std::cout << call.module().name() << '\n'; });
//
// Safe from any thread. While one exists, no guard is valid, and unless it is traced every
// recurrent cell runs stepwise. Registering throws while any module is sealed.
#pragma once

#include <tenter/call.h>
#include <tenter/export.h>
#include <tenter/hook_handle.h>

#include <atomic>
#include <cstdint>
#include <vector>

namespace tenter {
namespace detail {
// Zero while a call has nothing to do but run the body. Only HookTable writes one.
using CallFlags = std::atomic<uint8_t>;
// The bits, one for each HookKind, that say "this list is not empty".
inline constexpr uint8_t kHookFlags = 0b1111;
TENTER_API extern CallFlags global_call_flags;
}  // namespace detail

TENTER_API HookHandle register_module_forward_pre_hook(Hook hook, HookOptions options = {});
TENTER_API HookHandle register_module_forward_hook(Hook hook, HookOptions options = {});
TENTER_API HookHandle register_module_full_backward_pre_hook(BackwardHook hook,
                                                             HookOptions options = {});
TENTER_API HookHandle register_module_full_backward_hook(BackwardHook hook,
                                                         HookOptions options = {});

inline bool has_global_hooks() noexcept {
  return (detail::global_call_flags.load(std::memory_order_relaxed) & detail::kHookFlags) != 0;
}

// By kind, and within a kind in the order in which they run.
TENTER_API std::vector<HookInfo> global_hooks();
TENTER_API void remove_all_global_hooks();

}  // namespace tenter
