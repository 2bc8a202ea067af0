// One thing that a call has to do besides running the body, and the count of threads doing it.
#pragma once

#include <tenter/call.h>
#include <tenter/state_dict_call.h>

#include <atomic>
#include <list>
#include <memory>
#include <optional>
#include <thread>
#include <variant>
#include <vector>

#include "hooks/spin_lock.h"

namespace tenter::detail {

// The first four are the HookKinds. The others leave the module unhooked.
enum class Role : uint8_t {
  kForwardPre,
  kForward,
  kBackwardPre,
  kBackward,
  kObserver,
  kScope,
  kSubstitute,
  // A call has nothing to do with these, so they have no flag.
  kStateDictPre,
  kStateDictPost,
  kLoadPre,
  kLoadPost,
};
inline constexpr size_t kRoles = static_cast<size_t>(Role::kLoadPost) + 1;

constexpr uint8_t flag_of(Role role) {
  return role <= Role::kSubstitute ? 1U << static_cast<unsigned>(role) : 0;
}
constexpr bool is_hook(Role role) { return role <= Role::kBackward; }

class Substitute;
// Runs first in a call. What it returns is destroyed last.
using ScopeOpener = std::shared_ptr<void> (*)(Hookable&);
using Action = std::variant<std::monostate, Hook, BackwardHook, StateDictHook, Observer,
                            ScopeOpener, std::shared_ptr<Substitute>>;

// What a handle can wait on without keeping the entry alive.
struct HookFate {
  std::atomic<std::thread::id> destroyer;
  std::atomic<bool> destroyed{false};
};

class HookEntry;
using HookList = std::list<std::shared_ptr<HookEntry>>;

// What a handle stands for: an entry, and those that loads have put in its place.
class HookSlot {
 public:
  struct Occupant {
    std::weak_ptr<HookEntry> entry;
    std::shared_ptr<const HookFate> fate;
  };

  void add(const std::shared_ptr<HookEntry>& entry);
  std::vector<Occupant> occupants() const;

 private:
  mutable SpinLock mutex_;
  std::vector<Occupant> occupants_;
};

class HookEntry : public std::enable_shared_from_this<HookEntry> {
 public:
  // Without a slot, it gets a new one.
  static std::shared_ptr<HookEntry> make(Role role, Action action, HookOptions options,
                                         uint64_t ordinal,
                                         std::shared_ptr<HookSlot> slot = nullptr);

  HookEntry(Role role, Action action, HookOptions options, uint64_t ordinal,
            std::shared_ptr<HookSlot> slot);
  HookEntry(const HookEntry&) = delete;
  HookEntry& operator=(const HookEntry&) = delete;
  ~HookEntry();

  // Keeps the action from being destroyed. False if it is too late for that.
  class Use {
   public:
    explicit Use(HookEntry& entry)
        : entry_(entry), alive_((entry.uses_.fetch_add(1) & kRetired) == 0) {}
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use() {
      --uses_on_this_thread_;
      if ((entry_.uses_.fetch_sub(1) & kRetired) != 0) entry_.uses_.notify_all();
    }

    explicit operator bool() const { return alive_; }
    const Action& action() const { return entry_.action_; }

    static bool any_on_this_thread() { return uses_on_this_thread != 0; }

   private:
    static inline constinit thread_local int uses_on_this_thread = 0;

    HookEntry& entry_;
    int& uses_on_this_thread_ = ++uses_on_this_thread;
    bool alive_;
  };

  // Empty once it is retired.
  Action copy_of_action() {
    const Use use(*this);
    return use ? use.action() : Action();
  }
  // For an entry that no other thread knows yet.
  void set_action(Action action) { action_ = std::move(action); }

  // Waits for the current uses to end, and destroys the action.
  void retire();

  // For scopes and substitutes, whose handles are not given out, so that they are never retired.
  template <class T>
  const T& get() const {
    return std::get<T>(action_);
  }

  const Role role;
  const HookOptions options;
  // How many entries its table had been given before. Equal constructors give equal numbers.
  const uint64_t ordinal;
  const std::type_info* const type;
  const std::shared_ptr<HookFate> fate = std::make_shared<HookFate>();
  const std::shared_ptr<HookSlot> slot;
  // In its table's current lists, if it is there. Guarded by the edit mutex.
  std::optional<HookList::iterator> position;
  // Its ScopedHook has ended while a stream held it.
  std::atomic<bool> removal_is_due{false};

 private:
  static constexpr uint32_t kRetired = 1U << 31U;

  void destroy_action();

  Action action_;
  std::atomic<uint32_t> uses_{0};
};

}  // namespace tenter::detail
