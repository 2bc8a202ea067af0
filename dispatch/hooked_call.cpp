#include <tenter/detail/dispatch.h>

#include "dispatch/hook_barrier.h"
#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {

template <class Lists, class Visitor>
void for_each_entry(const Lists& lists, const Visitor& visit) {
  for (const auto& list : lists) {
    if (!list) continue;
    for (const auto& entry : *list) visit(*entry);
  }
}

void run_and_check(const HookEntry& entry, Call& call, const Call::Tensors& tensors,
                   const char* name) {
  const size_t count = tensors.size();
  entry.hook(call);
  TORCH_CHECK(tensors.size() == count, "tenter: a hook on ", call.module().name(), " left ",
              tensors.size(), " tensors in call.", name, ", but ", count,
              " were expected. Replace tensors; do not add or remove any.");
}

}  // namespace

HookedCall::HookedCall(Hookable& module) : call_(module) { HookBarrier::report(module); }

std::array<HookedCall::List, 2> HookedCall::lists(HookKind kind) const {
  const HookOwner& own = call_.module().hooks_;
  const bool any_global = (global_hook_flags.load(std::memory_order_relaxed) & flag_of(kind)) != 0;
  return {any_global ? global_hook_table().list(kind) : nullptr,
          (own.flags() & flag_of(kind)) != 0 ? own.table().list(kind) : nullptr};
}

bool HookedCall::run_pre_hooks_on_call() {
  bool any = false;
  for_each_entry(lists(HookKind::kForwardPre), [&](const HookEntry& entry) {
    any = true;
    run_and_check(entry, call_, call_.inputs, "inputs");
  });
  return any;
}

void HookedCall::run_forward_hooks_on_call() {
  // Read only now, so that a forward hook added by a pre-hook or the body runs in this call.
  for_each_entry(forward_hooks_.emplace(lists(HookKind::kForward)), [&](const HookEntry& entry) {
    ++forward_hooks_started_;
    run_and_check(entry, call_, call_.outputs, "outputs");
  });
}

void HookedCall::unwind() {
  size_t position = 0;
  for_each_entry(forward_hooks_.value_or(lists(HookKind::kForward)), [&](const HookEntry& entry) {
    if (position++ < forward_hooks_started_ || !entry.options.always_call) return;
    try {
      entry.hook(call_);
    } catch (const std::exception& error) {
      TORCH_WARN("tenter: an always_call hook on ", call_.module().name(),
                 " threw while another error was being raised: ", error.what());
    }
  });
}

}  // namespace tenter::detail
