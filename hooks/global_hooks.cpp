#include <tenter/global_hooks.h>

#include <utility>

#include "hooks/hook_table.h"

namespace tenter {
namespace detail {

constinit CallFlags global_call_flags{0};

const std::shared_ptr<HookTable>& global_table() {
  // Never destroyed: modules may be called while statics are.
  static const auto* const table =
      new auto(std::make_shared<HookTable>(nullptr, &global_call_flags));
  return *table;
}

}  // namespace detail

HookHandle register_module_forward_pre_hook(Hook hook, HookOptions options) {
  return detail::global_table()->add(detail::Role::kForwardPre, std::move(hook), options);
}

HookHandle register_module_forward_hook(Hook hook, HookOptions options) {
  return detail::global_table()->add(detail::Role::kForward, std::move(hook), options);
}

HookHandle register_module_full_backward_pre_hook(BackwardHook hook, HookOptions options) {
  return detail::global_table()->add(detail::Role::kBackwardPre, std::move(hook), options);
}

HookHandle register_module_full_backward_hook(BackwardHook hook, HookOptions options) {
  return detail::global_table()->add(detail::Role::kBackward, std::move(hook), options);
}

std::vector<HookInfo> global_hooks() { return detail::global_table()->list_hooks(); }

void remove_all_global_hooks() { detail::global_table()->remove_hooks(); }

}  // namespace tenter
