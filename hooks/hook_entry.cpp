#include "hooks/hook_entry.h"

#include <utility>

#include "hooks/hook_table.h"

namespace tenter {
namespace detail {
namespace {

const std::type_info& type_of(const Action& action) {
  if (const auto* hook = std::get_if<Hook>(&action)) return hook->target_type();
  if (const auto* hook = std::get_if<BackwardHook>(&action)) return hook->target_type();
  if (const auto* hook = std::get_if<StateDictHook>(&action)) return hook->target_type();
  return typeid(Action);
}

}  // namespace

HookEntry::HookEntry(Role role, Action action, HookOptions options, uint64_t ordinal)
    : role(role),
      options(options),
      ordinal(ordinal),
      type(&type_of(action)),
      action_(std::move(action)) {}

HookEntry::~HookEntry() {
  if (!fate->destroyed) destroy_action();
}

void HookEntry::retire() {
  if ((uses_.fetch_or(kRetired) & kRetired) != 0) return;
  for (uint32_t uses = uses_; uses != kRetired; uses = uses_) uses_.wait(uses);
  destroy_action();
}

void HookEntry::destroy_action() {
  fate->destroyer = std::this_thread::get_id();
  action_ = Action();
  fate->destroyed = true;
  fate->destroyed.notify_all();
}

}  // namespace detail

void HookHandle::remove() const {
  const auto table = table_.lock();
  const auto entry = entry_.lock();
  if (table && entry) table->remove(*entry);
}

void HookHandle::remove_and_wait() const {
  // The destructor of one of the hook's own captures has nothing to wait for.
  if (!fate_ || fate_->destroyed || fate_->destroyer == std::this_thread::get_id()) return;
  TORCH_CHECK(!detail::HookEntry::Use::any_on_this_thread(),
              "tenter: remove_and_wait() was called inside a hook, where it could wait for itself. "
              "Call remove() there.");
  remove();
  if (const auto entry = entry_.lock()) entry->retire();
  fate_->destroyed.wait(false);
}

}  // namespace tenter
