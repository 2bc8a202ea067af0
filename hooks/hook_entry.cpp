#include "hooks/hook_entry.h"

#include <mutex>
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

void HookSlot::add(const std::shared_ptr<HookEntry>& entry) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(occupants_, [](const Occupant& old) { return old.fate->destroyed.load(); });
  occupants_.push_back({entry, entry->fate});
}

std::vector<HookSlot::Occupant> HookSlot::occupants() const {
  const std::scoped_lock lock(mutex_);
  return occupants_;
}

std::shared_ptr<HookEntry> HookEntry::make(Role role, Action action, HookOptions options,
                                           uint64_t ordinal, std::shared_ptr<HookSlot> slot) {
  auto entry = std::make_shared<HookEntry>(role, std::move(action), options, ordinal,
                                           slot ? std::move(slot) : std::make_shared<HookSlot>());
  entry->slot->add(entry);
  return entry;
}

HookEntry::HookEntry(Role role, Action action, HookOptions options, uint64_t ordinal,
                     std::shared_ptr<HookSlot> slot)
    : role(role),
      options(options),
      ordinal(ordinal),
      type(&type_of(action)),
      slot(std::move(slot)),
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
  if (!table) return;
  for (const auto& occupant : slot_->occupants()) {
    if (const auto entry = occupant.entry.lock()) table->remove(*entry);
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if memory runs out.
void HookHandle::remove_when_possible() const noexcept {
  const auto table = table_.lock();
  if (!table) return;
  for (const auto& occupant : slot_->occupants()) {
    const auto entry = occupant.entry.lock();
    if (entry && !table->remove_unless_streamed(*entry)) {
      TORCH_WARN("tenter: a ScopedHook has ended, but a stream has taken its hook in. The hook ",
                 "stays until that stream is destroyed.");
    }
  }
}

void HookHandle::remove_and_wait() const {
  if (!slot_) return;
  auto occupants = slot_->occupants();
  // The destructor of one of the hook's own captures has nothing to wait for.
  std::erase_if(occupants, [](const auto& occupant) {
    return occupant.fate->destroyed || occupant.fate->destroyer == std::this_thread::get_id();
  });
  if (occupants.empty()) return;
  TORCH_CHECK(!detail::HookEntry::Use::any_on_this_thread(),
              "tenter: remove_and_wait() was called inside a hook, where it could wait for itself. "
              "Call remove() there.");
  remove();
  for (const auto& occupant : occupants) {
    if (const auto entry = occupant.entry.lock()) entry->retire();
    occupant.fate->destroyed.wait(false);
  }
}

}  // namespace tenter
