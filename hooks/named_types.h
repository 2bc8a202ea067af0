// The names under which files know the types of hooks and of parametrizations.
#pragma once

#include <c10/util/Type.h>
#include <tenter/hook_state.h>

#include <algorithm>
#include <list>
#include <mutex>
#include <optional>
#include <string>
#include <typeinfo>

#include "hooks/hook_entry.h"

namespace tenter::detail {

template <class Factory>
class NamedTypes {
 public:
  struct Entry {
    std::string name;
    const std::type_info* type;
    Factory factory;
  };

  // Runs before main(), where nobody could catch an error. So a clash is reported on use.
  void add(Entry entry) {
    const std::scoped_lock lock(mutex_);
    entries_.push_back(std::move(entry));
  }

  // Each returns null if there is none.
  const Entry* find(const std::string& name) const {
    return find_if([&](const Entry& entry) { return entry.name == name; });
  }
  const Entry* find(const std::type_info& type) const {
    return find_if([&](const Entry& entry) { return *entry.type == type; });
  }

 private:
  const Entry* find_if(const auto& matches) const {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find_if(entries_, matches);
    if (found == entries_.end()) return nullptr;
    for (const Entry& other : entries_) {
      TORCH_CHECK(other.name != found->name || *other.type == *found->type, "tenter: the name \"",
                  other.name, "\" is registered for both ", c10::demangle(found->type->name()),
                  " and ", c10::demangle(other.type->name()), ". Give each its own.");
    }
    return &*found;
  }

  mutable std::mutex mutex_;
  std::list<Entry> entries_;
};

NamedTypes<HookCodecs>& hook_types();

// Whether files hold it: a hook of a registered type that is not transient.
bool is_savable(const HookEntry& entry);
// Empty unless it is, and has not been destroyed.
std::optional<HookState> saved_state(HookEntry& entry);
// The same, also for a transient one.
std::optional<HookState> state_of(HookEntry& entry);
// Undefined unless there is one under `key`.
at::Tensor tensor_in(const std::optional<HookState>& state, const std::string& key);
// Empty if the type cannot be a hook of that role.
Action action_from(const HookCodecs& codecs, Role role, const HookState& state);

}  // namespace tenter::detail
