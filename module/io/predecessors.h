#pragma once

#include "hooks/hook_table.h"
#include "module/io/formats/stored_module.h"

namespace tenter::io {

// For each of a file's hooks, the module's present one that it replaces, or null. That is one of
// the same type and kind: one with the same state if there is any, and else the next in order.
std::vector<std::shared_ptr<detail::HookEntry>> find_predecessors(
    const Hookable& module, const std::vector<StoredHook>& hooks);

}  // namespace tenter::io
