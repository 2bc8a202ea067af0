#include <tenter/global_hooks.h>

#include <utility>

#include "hooks/hook_table.h"

namespace tenter {
namespace detail {

constinit HookFlags global_hook_flags{0};

HookTable& global_hook_table() {
  // Never destroyed: modules may be called while statics are.
  static const auto* const table = new auto(std::make_shared<HookTable>(&global_hook_flags));
  return **table;
}

}  // namespace detail

HookHandle register_module_forward_pre_hook(Hook hook, HookOptions options) {
  return detail::global_hook_table().add(detail::HookKind::kForwardPre, std::move(hook), options);
}

HookHandle register_module_forward_hook(Hook hook, HookOptions options) {
  return detail::global_hook_table().add(detail::HookKind::kForward, std::move(hook), options);
}

}  // namespace tenter
