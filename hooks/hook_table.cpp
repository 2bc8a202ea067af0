#include "hooks/hook_table.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

#include "hooks/named_types.h"

namespace tenter::detail {
namespace {

// Guarded by the edit mutex.
struct Census {
  absl::flat_hash_map<const HookTable*, std::weak_ptr<const torch::nn::Module>> hooked;
  uint64_t additions = 0;
  int traces = 0;
};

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

// A constructor's hook may capture `this` and leave its handle in a member, so a rebuilt module is
// better off with its own than with a copy.
std::shared_ptr<HookEntry> twin_of(const HookEntry& entry, const HookLists& lists) {
  const HookList& list = lists[entry.role];
  const auto twin = std::ranges::find_if(list, [&](const auto& other) {
    return other->ordinal == entry.ordinal && *other->type == *entry.type;
  });
  return twin == list.end() ? nullptr : *twin;
}

std::shared_ptr<HookEntry> copy_of(HookEntry& entry) {
  const HookEntry::Use use(entry);
  if (!use || entry.options.transient) return nullptr;
  return std::make_shared<HookEntry>(entry.role, use.action(), entry.options, entry.ordinal);
}

}  // namespace

void HookTable::edit(bool adds_hook, absl::FunctionRef<void(HookLists&)> change) {
  // These outlive the lock: callbacks and the destructors of hooks may edit hooks.
  Deferred callbacks;
  std::shared_ptr<const HookLists> replaced;
  const std::scoped_lock lock(edit_mutex());
  if (adds_hook) watchers.announce(Change::kHook, callbacks);

  HookLists lists = lists_ ? *lists_ : HookLists{};
  change(lists);
  const uint8_t roles = roles_in(lists);
  if (!std::ranges::all_of(lists.by_role, &HookList::empty)) {
    replaced = std::make_shared<const HookLists>(std::move(lists));
  }
  if ((roles & kHookFlags) != 0 && owner_ != nullptr) {
    census().hooked[this] = owner_->weak_from_this();
  } else {
    census().hooked.erase(this);
  }
  if (adds_hook) ++census().additions;
  {
    const std::scoped_lock readers(lists_mutex_);
    lists_.swap(replaced);
  }
  roles_ = roles;
  publish_flags();
  ++edit_epoch;
}

void HookTable::publish_flags() {
  const bool tracing = flags_ == &global_call_flags && census().traces != 0;
  if (flags_ != nullptr) flags_->store(roles_ | (tracing ? kTracingFlag : 0));
}

HookHandle HookTable::add(Role role, Action action, HookOptions options) {
  const auto entry =
      std::make_shared<HookEntry>(role, std::move(action), options, entries_added_++);
  TORCH_CHECK(*entry->type != typeid(void),
              "tenter: expected a callable hook, but got an empty function.");
  edit(is_hook(role), [&](HookLists& lists) {
    HookList& list = lists[role];
    list.insert(options.prepend ? list.begin() : list.end(), entry);
  });
  return handle_of(entry);
}

void HookTable::remove(const HookEntry& entry) {
  edit(/*adds_hook=*/false, [&](HookLists& lists) {
    std::erase_if(lists[entry.role], [&](const auto& other) { return other.get() == &entry; });
  });
}

void HookTable::remove_hooks() {
  edit(/*adds_hook=*/false, [](HookLists& lists) {
    for (HookList& list : lists.by_role) {
      std::erase_if(list, [](const auto& entry) { return is_hook(entry->role); });
    }
  });
}

std::vector<HookHandle> HookTable::replace(absl::FunctionRef<bool(const HookEntry&)> goes,
                                           std::vector<NewHook> hooks) {
  HookLists added;
  std::vector<HookHandle> handles;
  handles.reserve(hooks.size());
  for (NewHook& hook : hooks) {
    handles.push_back(handle_of(added[hook.role].emplace_back(std::make_shared<HookEntry>(
        hook.role, std::move(hook.action), hook.options, entries_added_++))));
  }
  if (hooks.empty() && !has_hooks()) return handles;
  edit(!hooks.empty(), [&](HookLists& lists) {
    for (size_t role = 0; role < kRoles; ++role) {
      HookList& list = lists.by_role[role];
      std::erase_if(list, [&](const auto& entry) { return goes(*entry); });
      const auto place =
          std::ranges::find_if(list, [](const auto& entry) { return !entry->options.prepend; });
      list.insert(place, added.by_role[role].begin(), added.by_role[role].end());
    }
  });
  return handles;
}

void HookTable::assign(const HookTable& source, bool rebuilt) {
  const auto theirs = source.lists();
  const auto ours = lists();
  if (!theirs && !ours) return;
  HookLists copies;
  for (size_t role = 0; theirs && role < kRoles; ++role) {
    for (const auto& entry : theirs->by_role[role]) {
      auto copy = rebuilt && ours ? twin_of(*entry, *ours) : nullptr;
      // A registered type holds all of its state by value.
      if (copy && hook_types().find(*entry->type) != nullptr) copy->copy_action_from(*entry);
      if (!copy) copy = copy_of(*entry);
      if (copy) copies.by_role[role].push_back(std::move(copy));
    }
  }
  entries_added_ = std::max<uint64_t>(entries_added_, source.entries_added_);
  edit((roles_in(copies) & kHookFlags) != 0, [&](HookLists& lists) { lists = copies; });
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
  edit(/*adds_hook=*/false, [&](HookLists& lists) {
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
  handle.entry_ = entry;
  handle.fate_ = entry->fate;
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

HookedModules hooked_modules(const HookTable& except) {
  const std::scoped_lock lock(edit_mutex());
  HookedModules result{.additions = census().additions};
  for (const auto& [table, module] : census().hooked) {
    if (table != &except) result.modules.push_back(module);
  }
  return result;
}

}  // namespace tenter::detail
