// Hooks on every tenter module in the process. They run before a module's own hooks of that kind.
//
//   auto handle = tenter::register_module_forward_hook(
//       [](tenter::Call& call) { std::cout << call.module().name() << '\n'; });
//
// Safe from any thread. While one exists, every recurrent cell runs stepwise.
#pragma once

#include <tenter/call.h>
#include <tenter/hook_handle.h>

#include <atomic>
#include <cstdint>

namespace tenter {
namespace detail {
// One bit for each kind of hook whose list is not empty. Only HookTable writes one.
using HookFlags = std::atomic<uint8_t>;
extern HookFlags global_hook_flags;
}  // namespace detail

HookHandle register_module_forward_pre_hook(Hook hook, HookOptions options = {});
HookHandle register_module_forward_hook(Hook hook, HookOptions options = {});

inline bool has_global_hooks() noexcept {
  return detail::global_hook_flags.load(std::memory_order_relaxed) != 0;
}

}  // namespace tenter
