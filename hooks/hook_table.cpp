#include "hooks/hook_table.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <utility>

#include "hooks/named_types.h"

namespace tenter::detail {
namespace {

// Guarded by the edit mutex.
struct Census {
  absl::flat_hash_set<const HookTable*> hooked;
  uint64_t additions = 0;
  int traces = 0;
};

thread_local int64_t hooks_gained = 0;

Census& census() {
  static auto* const instance = new Census;
  return *instance;
}

uint8_t roles_in(const HookLists& lists) {
  uint8_t roles = 0;
  for (const HookList& list : lists.by_role) {
    if (!list.empty()) roles |= flag_of(list.front()->role);
  }
  return roles;
}

// Tells the entries of `now` where they are, and the others of `before` that they are nowhere.
void index_entries(const HookLists* before, HookLists& now) {
  for (size_t role = 0; role < kRoles; ++role) {
    if (before != nullptr) {
      for (const auto& entry : before->by_role[role]) entry->position.reset();
    }
    HookList& list = now.by_role[role];
    for (auto place = list.begin(); place != list.end(); ++place) (*place)->position = place;
  }
}

// False, with `list` as it was, unless each of `added` has a predecessor there, in the same order.
bool succeed_in_place(HookList& list, const HookList& added) {
  HookList result = list;
  auto next = added.begin();
  for (auto& entry : result) {
    if (next != added.end() && (*next)->slot == entry->slot) entry = *next++;
  }
  if (next == added.end()) list.swap(result);
  return next == added.end();
}

struct HookIsStreamed : c10::Error {
  using c10::Error::Error;
};

}  // namespace

bool HookLists::has_untraced_hooks() const {
  const auto is_untraced = [](const auto& entry) { return !entry->options.traced; };
  return std::ranges::any_of(by_role, [&](const HookList& list) {
    return !list.empty() && is_hook(list.front()->role) && std::ranges::any_of(list, is_untraced);
  });
}

bool HookTable::has_untraced_hooks() const {
  if (!has_hooks()) return false;
  const auto all = lists();
  return all && all->has_untraced_hooks();
}

void HookTable::refuse_if_streamed(Filter removes) const {
  if (!lists_ || !watchers.any_stream()) return;
  for (const HookList& list : lists_->by_role) {
    for (const auto& entry : list) {
      if (!is_hook(entry->role) || !entry->options.traced || !removes(*entry)) continue;
      throw HookIsStreamed(
          {__func__, __FILE__, __LINE__},
          c10::str("tenter: cannot remove a traced hook",
                   owner_ != nullptr ? " of " + owner_->name() : "",
                   " while it is sealed into a stream. Destroy the stream first."));
    }
  }
}

void HookTable::edit(Extent extent, bool adds_hook, absl::FunctionRef<void(HookLists&)> change,
                     Filter removes) {
  // These outlive the lock: callbacks and the destructors of hooks may edit hooks.
  Deferred callbacks;
  std::shared_ptr<HookLists> before;
  std::shared_ptr<HookLists> after;
  const std::scoped_lock lock(edit_mutex());
  refuse_if_streamed(removes);
  if (adds_hook) watchers.announce(Change::kHook, callbacks);

  before = lists_;
  const auto copy = [&] {
    return before ? std::make_shared<HookLists>(*before) : std::make_shared<HookLists>();
  };
  if (extent == Extent::kAny) change(*(after = copy()));
  {
    const std::scoped_lock readers(lists_mutex_);
    if (!after && before.use_count() == 2) {
      // No call holds them. Dropping a reference orders this after the last one that did.
      before.reset();
      after = lists_;
    } else {
      if (!after) after = copy();
      index_entries(before.get(), *after);
    }
    if (extent == Extent::kOneEntry) change(*after);
    lists_ = std::ranges::all_of(after->by_role, &HookList::empty) ? nullptr : after;
  }
  roles_ = roles_in(*after);
  if (has_hooks() && owner_ != nullptr) {
    census().hooked.insert(this);
  } else {
    census().hooked.erase(this);
  }
  if (adds_hook) ++census().additions;
  publish_flags();
  ++edit_epoch;
}

void HookTable::publish_flags() {
  const bool tracing = flags_ == &global_call_flags && census().traces != 0;
  if (flags_ != nullptr) flags_->store(roles_ | (tracing ? kTracingFlag : 0));
}

HookHandle HookTable::add(Role role, Action action, HookOptions options) {
  HookList added{HookEntry::make(role, std::move(action), options, entries_added_++)};
  const auto entry = added.front();
  TORCH_CHECK(*entry->type != typeid(void),
              "tenter: expected a callable hook, but got an empty function.");
  edit(Extent::kOneEntry, is_hook(role), [&](HookLists& lists) {
    HookList& list = lists[role];
    entry->position = added.begin();
    list.splice(options.prepend ? list.begin() : list.end(), added);
  });
  if (is_hook(role)) ++hooks_gained;
  return handle_of(entry);
}

void HookTable::remove(HookEntry& entry) {
  HookList removed;
  const auto take_out = [&](HookLists& lists) {
    if (entry.position) removed.splice(removed.end(), lists[entry.role], *entry.position);
    entry.position.reset();
  };
  edit(Extent::kOneEntry, /*adds_hook=*/false, take_out,
       [&](const HookEntry& other) { return &other == &entry; });
  if (is_hook(entry.role) && !removed.empty()) --hooks_gained;
}

bool HookTable::remove_unless_streamed(HookEntry& entry) try {
  entry.removal_is_due = true;  // First, in case the stream ends meanwhile.
  remove(entry);
  return true;
} catch (const HookIsStreamed&) {
  return false;
}

void HookTable::remove_due_hooks() {
  const auto all = lists();
  for (size_t role = 0; all && role < kRoles; ++role) {
    for (const auto& entry : all->by_role[role]) {
      if (entry->removal_is_due) remove_unless_streamed(*entry);
    }
  }
}

void HookTable::remove_hooks() {
  const auto take_out = [](HookLists& lists) {
    for (HookList& list : lists.by_role) {
      std::erase_if(list, [](const auto& entry) { return is_hook(entry->role); });
    }
  };
  edit(Extent::kAny, /*adds_hook=*/false, take_out, [](const HookEntry& /*any*/) { return true; });
}

std::vector<HookHandle> HookTable::replace(Filter goes, std::vector<NewHook> hooks) {
  HookLists added;
  absl::flat_hash_set<const HookEntry*> is_added;
  std::vector<HookHandle> handles;
  handles.reserve(hooks.size());
  for (NewHook& hook : hooks) {
    const HookEntry* const old = hook.predecessor.get();
    const auto& entry = added[hook.role].emplace_back(HookEntry::make(
        hook.role, std::move(hook.action), hook.options,
        old != nullptr ? old->ordinal : entries_added_++, old != nullptr ? old->slot : nullptr));
    is_added.insert(entry.get());
    handles.push_back(handle_of(entry));
  }
  if (hooks.empty() && !has_hooks()) return handles;
  const auto exchange = [&](HookLists& lists) {
    for (size_t role = 0; role < kRoles; ++role) {
      HookList& list = lists.by_role[role];
      const bool placed = succeed_in_place(list, added.by_role[role]);
      std::erase_if(
          list, [&](const auto& entry) { return !is_added.contains(entry.get()) && goes(*entry); });
      if (placed) continue;
      const auto place =
          std::ranges::find_if(list, [](const auto& entry) { return !entry->options.prepend; });
      list.insert(place, added.by_role[role].begin(), added.by_role[role].end());
    }
  };
  edit(Extent::kAny, !hooks.empty(), exchange, goes);
  return handles;
}

void HookTable::restore(const std::shared_ptr<const HookLists>& before, Filter concerned) {
  if (before == lists()) return;
  const bool adds_hook = before && (roles_in(*before) & kHookFlags) != 0 && !watchers.any_seal();
  edit(Extent::kAny, adds_hook, [&](HookLists& lists) {
    for (size_t role = 0; role < kRoles; ++role) {
      HookList restored = before ? before->by_role[role] : HookList();
      std::erase_if(restored,
                    [&](const auto& entry) { return !concerned(*entry) && !entry->position; });
      const absl::flat_hash_set<std::shared_ptr<HookEntry>> present(restored.begin(),
                                                                    restored.end());
      for (const auto& entry : lists.by_role[role]) {
        if (concerned(*entry) || present.contains(entry)) continue;
        restored.insert(entry->options.prepend ? restored.begin() : restored.end(), entry);
      }
      lists.by_role[role] = std::move(restored);
    }
  });
}

void HookTable::assign(const HookTable& source, bool rebuilt,
                       absl::FunctionRef<Action(HookEntry&, HookEntry*)> copy_action) {
  const auto theirs = source.lists();
  const auto ours = lists();
  if (!theirs && !ours) return;
  HookLists copies;
  for (size_t role = 0; theirs && role < kRoles; ++role) {
    // A constructor's hook may capture `this` and leave its handle in a member, so a rebuilt module
    // is better off with its own than with a copy.
    absl::flat_hash_map<uint64_t, std::shared_ptr<HookEntry>> by_ordinal;
    if (rebuilt && ours) {
      for (const auto& entry : ours->by_role[role]) by_ordinal[entry->ordinal] = entry;
    }
    for (const auto& entry : theirs->by_role[role]) {
      auto twin = by_ordinal.contains(entry->ordinal) ? by_ordinal[entry->ordinal] : nullptr;
      if (twin && *twin->type != *entry->type) twin = nullptr;
      // A registered type holds all of its state by value.
      if (twin ? is_savable(*entry) : !entry->options.transient) {
        Action action = copy_action(*entry, twin.get());
        if (std::holds_alternative<std::monostate>(action)) continue;
        if (twin) {
          twin->set_action(std::move(action));
        } else {
          twin = HookEntry::make(entry->role, std::move(action), entry->options, entry->ordinal);
        }
      }
      if (twin) copies.by_role[role].push_back(std::move(twin));
    }
  }
  entries_added_ = std::max<uint64_t>(entries_added_, source.entries_added_);
  edit(Extent::kAny, (roles_in(copies) & kHookFlags) != 0,
       [&](HookLists& lists) { lists = copies; });
}

void HookTable::rebind(Hookable* owner, CallFlags* flags) {
  {
    const std::scoped_lock lock(edit_mutex());
    owner_ = owner;
    flags_ = flags;
    name_settled_ = false;
    publish_flags();
  }
  if (!lists()) return;
  edit(Extent::kAny, /*adds_hook=*/false, [&](HookLists& lists) {
    if (owner == nullptr) lists = {};
  });
}

std::vector<HookInfo> HookTable::list_hooks() {
  std::vector<HookInfo> hooks;
  const auto all = lists();
  for (size_t role = 0; all && is_hook(static_cast<Role>(role)); ++role) {
    for (const auto& entry : all->by_role[role]) {
      hooks.push_back({static_cast<HookKind>(role), entry->options, entry->type, handle_of(entry)});
    }
  }
  return hooks;
}

HookHandle HookTable::handle_of(const std::shared_ptr<HookEntry>& entry) {
  HookHandle handle;
  handle.table_ = weak_from_this();
  handle.slot_ = entry->slot;
  return handle;
}

void HookTable::settle_name_once(const Hookable& module) {
  const std::scoped_lock lock(lists_mutex_);
  module.name();
  name_settled_.store(true, std::memory_order_release);
}

void HookTable::count_trace(int change) {
  HookTable& table = *global_table();
  const std::scoped_lock lock(edit_mutex());
  census().traces += change;
  table.publish_flags();
}

int64_t hooks_gained_on_this_thread() { return hooks_gained; }

HookCensus hook_census(const HookTable& except) {
  const std::scoped_lock lock(edit_mutex());
  return {census().hooked.size() - census().hooked.count(&except), census().additions};
}

}  // namespace tenter::detail
