// One thing that a call has to do besides running the body, and the count of threads doing it.
#pragma once

#include <tenter/call.h>
#include <tenter/state_dict_call.h>

#include <atomic>
#include <memory>
#include <thread>
#include <variant>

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

class HookEntry {
 public:
  HookEntry(Role role, Action action, HookOptions options, uint64_t ordinal);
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

  // For an entry that no other thread knows yet.
  void copy_action_from(HookEntry& source) {
    if (const Use use(source); use) action_ = use.action();
  }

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

 private:
  static constexpr uint32_t kRetired = 1U << 31U;

  void destroy_action();

  Action action_;
  std::atomic<uint32_t> uses_{0};
};

}  // namespace tenter::detail
