// One thing that a call has to do besides running the body, and the count of threads doing it.
#pragma once

#include <tenter/call.h>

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
  kSubstitute
};
inline constexpr size_t kRoles = 7;

constexpr uint8_t flag_of(Role role) { return 1U << static_cast<unsigned>(role); }
constexpr bool is_hook(Role role) { return role <= Role::kBackward; }

class Substitute;
// Runs first in a call. What it returns is destroyed last.
using ScopeOpener = std::shared_ptr<void> (*)(Hookable&);
using Action = std::variant<std::monostate, Hook, BackwardHook, Observer, ScopeOpener,
                            std::shared_ptr<Substitute>>;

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
    explicit Use(HookEntry& entry);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

    explicit operator bool() const { return alive_; }
    const Action& action() const { return entry_.action_; }

    static bool any_on_this_thread();

   private:
    HookEntry& entry_;
    int& uses_on_this_thread_;
    bool alive_;
  };

  // Waits for the current uses to end, and destroys the action.
  void retire();

  // For observers and scopes, which are never retired.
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
