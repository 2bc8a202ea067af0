#include <tenter/detail/hooked_call.h>

#include <algorithm>

#include "dispatch/backward_hooks.h"
#include "dispatch/hook_barrier.h"
#include "dispatch/trace.h"
#include "hooks/access.h"
#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {

constexpr size_t kGlobal = 0;
constexpr size_t kOwn = 1;

template <class Lists, class Visitor>
void for_each_entry(const Lists& lists, Role role, const Visitor& visit) {
  for (const auto& list : lists) {
    if (!list) continue;
    for (const auto& entry : (*list)[role]) visit(entry);
  }
}

void tell(HookEntry& observer, std::function<void(const Call&)> Observer::* side,
          const Call& call) {
  const HookEntry::Use use(observer);
  if (!use) return;
  if (const auto& callback = std::get<Observer>(use.action()).*side) callback(call);
}

template <class Function>
void run_while_unwinding(const Hookable& module, const char* what, const Function& function) {
  const auto warn = [&](const char* text) {
    TORCH_WARN("tenter: ", what, " on ", module.name(),
               " threw while another error was being raised: ", text);
  };
  try {
    function();
  } catch (const std::exception& error) {
    warn(error.what());
  } catch (...) {
    warn("not a std::exception");
  }
}

}  // namespace

// Flattened, like the others on the way of a lone forward hook: GCC would otherwise call out for
// each small vector and reference count.
[[gnu::flatten]] HookedCall::HookedCall(Hookable& module) : call_(module) {
  const uint8_t global = global_call_flags.load(std::memory_order_relaxed);
  const uint8_t own = Access::own_flags(module);
  if ((global & kTracingFlag) != 0) Trace::report(module);
  if (((global | own) & kHookFlags) != 0) {
    has_audience_ = true;
    HookBarrier::report(module);
  } else if ((own & flag_of(Role::kObserver)) != 0) {
    has_audience_ = !HookBarrier::active();
  }

  HookTable& table = *table_of(module);
  if (has_audience_) table.settle_name(module);
  if ((global & kHookFlags) != 0) first_lists_[kGlobal] = global_table()->lists();
  if (own != 0) first_lists_[kOwn] = table.lists();
  for (const auto& lists : first_lists_) first_flags_ |= lists ? lists->flags : 0;
  if ((first_flags_ & flag_of(Role::kSubstitute)) != 0) {
    const HookEntry& latest = *(*first_lists_[kOwn])[Role::kSubstitute].back();
    substitute_ = latest.get<std::shared_ptr<Substitute>>().get();
  }
  if ((first_flags_ & flag_of(Role::kScope)) != 0) {
    scope_ = (*first_lists_[kOwn])[Role::kScope].front()->get<ScopeOpener>()(module);
  }
}

[[gnu::flatten]] HookedCall::~HookedCall() = default;

bool HookedCall::run_before_body() {
  const bool replaced = first_flags_ != flag_of(Role::kForward) && run_early_entries();
  call_.body_started_ = true;
  return replaced;
}

C10_NOINLINE bool HookedCall::run_early_entries() {
  for_each_entry(first_lists_, Role::kObserver, [&](const std::shared_ptr<HookEntry>& entry) {
    tell(*entry, &Observer::before, call_);
    ++observers_open_;
  });
  bool replaced = false;
  for_each_entry(first_lists_, Role::kForwardPre, [&](const std::shared_ptr<HookEntry>& entry) {
    replaced = true;
    run(*entry);
  });
  HookList backward_hooks;
  for (const Role role : {Role::kBackwardPre, Role::kBackward}) {
    for_each_entry(first_lists_, role, [&](const auto& entry) { backward_hooks.push_back(entry); });
  }
  if (!backward_hooks.empty() && at::GradMode::is_enabled()) {
    backward_ = std::make_unique<BackwardSetup>(call_, std::move(backward_hooks));
    replaced = true;
  }
  return replaced;
}

// Read only now, so that a forward hook added by a pre-hook or the body runs in this call.
void HookedCall::read_forward_hooks() {
  const auto current = [&](size_t which, const HookTable& table) {
    if (table.is_current(first_lists_[which].get())) return first_lists_[which].get();
    return (later_lists_[which] = table.lists()).get();
  };
  forward_lists_ = {has_global_hooks() ? current(kGlobal, *global_table()) : nullptr,
                    current(kOwn, *table_of(call_.module()))};
}

[[gnu::flatten]] void HookedCall::run_after_body() {
  read_forward_hooks();
  for_each_entry(*forward_lists_, Role::kForward, [&](const std::shared_ptr<HookEntry>& entry) {
    ++forward_hooks_started_;
    run(*entry);
  });
  if (backward_) backward_->finish(call_);
  while (observers_open_ != 0) finish_an_observer();
}

void HookedCall::run(HookEntry& entry) {
  if (const HookEntry::Use use(entry); use) std::get<Hook>(use.action())(call_);
  const auto fit = [](const Call::Tensors& tensors, const Required& required) {
    return std::ranges::equal(tensors, required, [](const at::Tensor& tensor, bool is_required) {
      return tensor.defined() || !is_required;
    });
  };
  if (call_.failed_) return;
  if (!fit(call_.inputs, required_inputs_)) refuse(call_.inputs, required_inputs_, "inputs");
  if (!fit(call_.outputs, required_outputs_)) refuse(call_.outputs, required_outputs_, "outputs");
}

C10_NOINLINE void HookedCall::refuse(const Call::Tensors& tensors, const Required& required,
                                     const char* name) const {
  TORCH_CHECK(tensors.size() == required.size(), "tenter: a hook on ", call_.module().name(),
              " left ", tensors.size(), " tensors in call.", name, ", but ", required.size(),
              " were expected. Replace tensors; do not add or remove any.");
  for (size_t i = 0; i < tensors.size(); ++i) {
    TORCH_CHECK(tensors[i].defined() || !required[i], "tenter: a hook on ", call_.module().name(),
                " left an undefined tensor in call.", name, "[", i,
                "], but a tensor was expected. Only a std::optional may be emptied.");
  }
}

void HookedCall::finish_an_observer() {
  tell(*(*first_lists_[kOwn])[Role::kObserver][--observers_open_], &Observer::after, call_);
}

void HookedCall::unwind() {
  call_.failed_ = true;
  if (!forward_lists_) read_forward_hooks();
  size_t position = 0;
  for_each_entry(*forward_lists_, Role::kForward, [&](const std::shared_ptr<HookEntry>& entry) {
    if (position++ < forward_hooks_started_ || !entry->options.always_call) return;
    run_while_unwinding(call_.module(), "an always_call hook", [&] { run(*entry); });
  });
  while (observers_open_ != 0) {
    run_while_unwinding(call_.module(), "an observer", [&] { finish_an_observer(); });
  }
}

}  // namespace tenter::detail
