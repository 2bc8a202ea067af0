#include "hooks/hook_table.h"

#include <c10/util/Exception.h>

#include <utility>

namespace tenter {
namespace detail {
namespace {

std::shared_ptr<const HookEntry> make_entry(Hook hook, HookOptions options) {
  static std::atomic<uint64_t> last_id{0};
  return std::make_shared<const HookEntry>(HookEntry{++last_id, std::move(hook), options});
}

std::shared_ptr<const HookList> freeze(HookList list) {
  return list.empty() ? nullptr : std::make_shared<const HookList>(std::move(list));
}

HookList thaw(const std::shared_ptr<const HookList>& list) { return list ? *list : HookList{}; }

}  // namespace

void HookTable::edit(absl::FunctionRef<void(Lists&)> change) {
  Lists lists;  // Outlives the lock: destroying a hook runs user code, which may edit hooks.
  const std::scoped_lock lock(mutex_);
  lists = lists_;
  change(lists);
  lists_.swap(lists);
  uint8_t flags = 0;
  for (size_t kind = 0; kind < kHookKinds; ++kind) {
    if (lists_[kind]) flags |= flag_of(static_cast<HookKind>(kind));
  }
  if (flags_ != nullptr) flags_->store(flags);
}

HookHandle HookTable::add(HookKind kind, Hook hook, HookOptions options) {
  TORCH_CHECK(hook, "tenter: expected a callable hook, but got an empty function.");
  const auto entry = make_entry(std::move(hook), options);
  edit([&](Lists& lists) {
    auto& frozen = lists[static_cast<size_t>(kind)];
    HookList list = thaw(frozen);
    list.insert(options.prepend ? list.begin() : list.end(), entry);
    frozen = freeze(std::move(list));
  });
  return {weak_from_this(), entry->id};
}

void HookTable::remove(uint64_t id) {
  edit([&](Lists& lists) {
    for (auto& frozen : lists) {
      HookList list = thaw(frozen);
      if (std::erase_if(list, [&](const auto& entry) { return entry->id == id; }) != 0) {
        frozen = freeze(std::move(list));
      }
    }
  });
}

void HookTable::assign(const HookTable& other) {
  Lists copies;
  for (size_t kind = 0; kind < kHookKinds; ++kind) {
    HookList list = thaw(other.list(static_cast<HookKind>(kind)));
    for (auto& entry : list) entry = make_entry(entry->hook, entry->options);
    copies[kind] = freeze(std::move(list));
  }
  edit([&](Lists& lists) { lists = copies; });
}

void HookTable::rebind(HookFlags* flags) {
  edit([&](Lists& /*lists*/) { flags_ = flags; });
}

std::shared_ptr<const HookList> HookTable::list(HookKind kind) const {
  const std::scoped_lock lock(mutex_);
  return lists_[static_cast<size_t>(kind)];
}

}  // namespace detail

void HookHandle::remove() const {
  if (const auto table = table_.lock()) table->remove(id_);
}

}  // namespace tenter
