#include <tenter/detail/hooked_call.h>

#include <algorithm>

#include "dispatch/backward_hooks.h"
#include "dispatch/hook_barrier.h"
#include "dispatch/trace.h"
#include "dispatch/traced_backward.h"
#include "hooks/access.h"
#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {

constexpr size_t kOwn = 1;
constexpr uint8_t kForwardFlag = flag_of(Role::kForward);

std::array<std::shared_ptr<const HookLists>, 2> read_lists(const Hookable& module, bool global,
                                                           bool own) {
  return {global ? global_table()->lists() : nullptr, own ? table_of(module)->lists() : nullptr};
}

// Read after the body, so that a forward hook added by a pre-hook or the body runs in that call.
auto read_forward_lists(const Hookable& module) {
  return read_lists(module, (global_call_flags.load(std::memory_order_relaxed) & kForwardFlag) != 0,
                    (Access::own_flags(module) & kForwardFlag) != 0);
}

template <class Lists, class Visitor>
void for_each_entry(const Lists& lists, Role role, const Visitor& visit) {
  const auto visit_all = [&](const auto& list) {
    if (!list) return;
    for (const auto& entry : (*list)[role]) visit(entry);
  };
  visit_all(lists[0]);
  visit_all(lists[kOwn]);
}

void tell(HookEntry& observer, std::function<void(const Call&)> Observer::* side, const Call& call,
          const HookBarrier* barrier) {
  if (barrier != nullptr && !(observer.options.traced && barrier->shows_observers())) return;
  const HookEntry::Use use(observer);
  if (!use) return;
  if (const auto& callback = std::get<Observer>(use.action()).*side) callback(call);
}

void stop_unless_traced(HookBarrier& barrier, const Hookable& module, const auto& lists) {
  for (const auto& list : lists) {
    if (list && list->has_untraced_hooks()) barrier.stop_at(module);
  }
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

HookedCall::Extras::Extras(Lists lists) : lists(std::move(lists)) {}

HookedCall::Extras::~Extras() = default;

bool HookedCall::start() {
  const Hookable& module = call_.module();
  const uint8_t global = global_call_flags.load(std::memory_order_relaxed);
  if ((global & kTracingFlag) != 0) Trace::report(module);
  if (HookBarrier* barrier = HookBarrier::current()) return start_recorded(*barrier);
  const uint8_t own = Access::own_flags(module);
  const bool has_audience = (((global | own) & kHookFlags) | (own & flag_of(Role::kObserver))) != 0;
  if (has_audience) table_of(module)->settle_name(module);
  if ((((global & kHookFlags) | own) & ~kForwardFlag) != 0) {
    open_extras(read_lists(module, (global & kHookFlags) != 0, own != 0));
  }
  return has_audience;
}

C10_NOINLINE bool HookedCall::start_recorded(HookBarrier& barrier) {
  const Hookable& module = call_.module();
  Lists lists = read_lists(module, has_global_hooks(), /*own=*/true);
  stop_unless_traced(barrier, module, lists);
  bool has_audience = false;
  for (const Role role :
       {Role::kForwardPre, Role::kForward, Role::kBackwardPre, Role::kBackward, Role::kObserver}) {
    for_each_entry(lists, role, [&](const auto& entry) { has_audience |= entry->options.traced; });
  }
  if (has_audience) table_of(module)->settle_name(module);
  open_extras(std::move(lists));
  extras_->barrier = &barrier;
  return has_audience;
}

C10_NOINLINE void HookedCall::open_extras(Lists all) {
  const auto& lists = extras_.emplace(std::move(all)).lists[kOwn];
  if (!lists) return;
  if (const HookList& substitutes = (*lists)[Role::kSubstitute]; !substitutes.empty()) {
    extras_->substitute = substitutes.back()->get<std::shared_ptr<Substitute>>().get();
  }
  if (const HookList& scopes = (*lists)[Role::kScope]; !scopes.empty()) {
    extras_->scope = scopes.front()->get<ScopeOpener>()(call_.module());
  }
}

bool HookedCall::run_early_entries() {
  const Lists& lists = extras_->lists;
  for_each_entry(lists, Role::kObserver, [&](const std::shared_ptr<HookEntry>& entry) {
    tell(*entry, &Observer::before, call_, extras_->barrier);
    ++extras_->observers_open;
  });
  bool replaced = false;
  for_each_entry(lists, Role::kForwardPre, [&](const std::shared_ptr<HookEntry>& entry) {
    replaced = true;
    run_or_trace(*entry);
  });
  HookList backward_hooks;
  for (const Role role : {Role::kBackwardPre, Role::kBackward}) {
    for_each_entry(lists, role, [&](const auto& entry) { backward_hooks.push_back(entry); });
  }
  if (backward_hooks.empty() || !at::GradMode::is_enabled()) return replaced;
  if (HookBarrier* barrier = extras_->barrier) {
    extras_->traced_backward = std::make_unique<TracedBackward>(*barrier, call_, backward_hooks);
  } else {
    extras_->backward = std::make_unique<BackwardSetup>(call_, std::move(backward_hooks));
  }
  return true;
}

// Flattened, because GCC would otherwise call out for each reference count.
[[gnu::flatten]] void HookedCall::run_after_body() {
  if (extras_ && extras_->barrier != nullptr) return run_after_recorded_body();
  const Lists lists = read_forward_lists(call_.module());
  run_forward_hooks(lists);
  if (!extras_) return;
  if (extras_->backward) extras_->backward->finish(call_);
  while (extras_->observers_open != 0) finish_an_observer();
}

C10_NOINLINE void HookedCall::run_after_recorded_body() {
  const Lists lists = read_forward_lists(call_.module());
  stop_unless_traced(*extras_->barrier, call_.module(), lists);
  for_each_entry(lists, Role::kForward, [&](const auto& entry) { run_or_trace(*entry); });
  if (extras_->traced_backward) extras_->traced_backward->finish(call_);
  while (extras_->observers_open != 0) finish_an_observer();
}

void HookedCall::run_or_trace(HookEntry& entry) {
  if (extras_->barrier == nullptr) return run(entry);
  extras_->barrier->trace(call_.module(), entry, [&] { run(entry); });
}

void HookedCall::run_forward_hooks(const Lists& lists) {
  forward_hooks_ran_ = true;
  size_t started = 0;
  try {
    for_each_entry(lists, Role::kForward, [&](const std::shared_ptr<HookEntry>& entry) {
      ++started;
      run(*entry);
    });
  } catch (...) {
    run_always_call_hooks(lists, started);
    throw;
  }
}

C10_NOINLINE void HookedCall::run_always_call_hooks(const Lists& lists, size_t skipped) {
  call_.failed_ = true;
  size_t position = 0;
  for_each_entry(lists, Role::kForward, [&](const std::shared_ptr<HookEntry>& entry) {
    if (position++ < skipped || !entry->options.always_call) return;
    run_while_unwinding(call_.module(), "an always_call hook", [&] { run(*entry); });
  });
}

void HookedCall::run(HookEntry& entry) {
  if (const HookEntry::Use use(entry); use) std::get<Hook>(use.action())(call_);
  const auto complete = [](const Call::Tensors& tensors, size_t count) {
    return tensors.size() == count && std::ranges::all_of(tensors, &at::Tensor::defined);
  };
  if (!complete(call_.inputs, input_count_)) check(call_.inputs, 0, input_count_, "inputs");
  if (!complete(call_.outputs, output_count_)) {
    check(call_.outputs, input_count_, output_count_, "outputs");
  }
}

C10_NOINLINE void HookedCall::check(const Call::Tensors& tensors, size_t first_place, size_t count,
                                    const char* name) const {
  if (call_.failed_) return;
  TORCH_CHECK(tensors.size() == count, "tenter: a hook on ", call_.module().name(), " left ",
              tensors.size(), " tensors in call.", name, ", but ", count,
              " were expected. Replace tensors; do not add or remove any.");
  for (size_t i = 0; i < count; ++i) {
    TORCH_CHECK(tensors[i].defined() || std::ranges::binary_search(may_be_absent_, first_place + i),
                "tenter: a hook on ", call_.module().name(), " left an undefined tensor in call.",
                name, "[", i, "], but a tensor was expected. Only a std::optional may be emptied.");
  }
}

C10_NOINLINE void HookedCall::finish_an_observer() {
  const HookList& observers = (*extras_->lists[kOwn])[Role::kObserver];
  tell(**std::next(observers.begin(), --extras_->observers_open), &Observer::after, call_,
       extras_->barrier);
}

void HookedCall::unwind() {
  // A recording that ends early is no failure of the call, which runs stepwise next.
  if (extras_ && extras_->barrier != nullptr) return;
  call_.failed_ = true;
  if (!forward_hooks_ran_) run_always_call_hooks(read_forward_lists(call_.module()), 0);
  while (extras_ && extras_->observers_open != 0) {
    run_while_unwinding(call_.module(), "an observer", [&] { finish_an_observer(); });
  }
}

}  // namespace tenter::detail
