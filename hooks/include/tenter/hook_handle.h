// Removes one hook: on request, or at the end of a scope.
//
//   tenter::HookHandle handle = module->register_forward_hook(hook);
//   handle.remove();
//   const tenter::ScopedHook scoped = module->register_forward_hook(hook);
//
// A handle keeps neither its module nor its hook alive, and may outlive both. Dropping a HookHandle
// leaves the hook in place. When a load replaces the hook by its saved self, the handle follows.
#pragma once

#include <tenter/call.h>
#include <tenter/export.h>

#include <memory>
#include <typeinfo>
#include <utility>

namespace tenter {
namespace detail {
class HookSlot;
class HookTable;
}  // namespace detail

class TENTER_API HookHandle {
 public:
  HookHandle() = default;

  // Calls that start afterwards do not run the hook. One that is under way still may, and so does
  // the backward pass of an earlier call; the hook's captures live until those end. Safe from any
  // thread and from inside a hook. Does nothing once the hook or its module is gone. Throws while
  // a stream that has taken the hook in lives.
  void remove() const;

  // Returns once the hook is running nowhere and its captures are destroyed. It never runs again,
  // not even in the backward pass of an earlier call. Throws inside a hook, where it could
  // deadlock.
  void remove_and_wait() const;

 private:
  friend class detail::HookTable;
  friend class ScopedHook;

  void remove_when_possible() const noexcept;

  std::weak_ptr<detail::HookTable> table_;
  std::shared_ptr<const detail::HookSlot> slot_;
};

// Removes the hook when it is destroyed or assigned to. A hook that a stream has taken in then
// stays, with a warning, until that stream is gone.
class [[nodiscard]] TENTER_API ScopedHook {
 public:
  ScopedHook() = default;
  ScopedHook(HookHandle handle) : handle_(std::move(handle)) {}
  ScopedHook(ScopedHook&& other) noexcept : handle_(other.release()) {}
  ScopedHook& operator=(ScopedHook&& other) noexcept {
    std::exchange(handle_, other.release()).remove_when_possible();
    return *this;
  }
  ~ScopedHook() { handle_.remove_when_possible(); }

  void remove() const { handle_.remove(); }
  void remove_and_wait() const { handle_.remove_and_wait(); }

  // Leaves the hook in place.
  HookHandle release() { return std::exchange(handle_, {}); }

 private:
  HookHandle handle_;
};

// One line of a listing of hooks.
struct TENTER_API HookInfo {
  HookKind kind;
  HookOptions options;
  const std::type_info* type;  // Of the callable that was registered.
  HookHandle handle;
};

}  // namespace tenter
