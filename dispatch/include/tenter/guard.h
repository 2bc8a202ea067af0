// Tells compiled code whether a model is still what was compiled.
//
//   tenter::Guard guard(*model, {.example = [&] { model(x); }});  // before compiling
//   auto compiled = compile(model);
//   ...
//   return guard.verify() ? compiled(x) : model(x);
//
// A guard is valid only while nothing that it watches has hooks. It falls, for good and before the
// change can be seen, on a hook of any kind, a change of mode, to(), a load, an edit of children, a
// parametrization, an assignment to one of tenter's holders or a module's destruction. valid() asks
// that in one load; verify() also finds what C++ cannot announce. docs/guards.md has the table. A
// guard keeps no module alive, and any thread may ask it.
#pragma once

#include <tenter/export.h>
#include <tenter/hookable.h>

#include <atomic>
#include <concepts>
#include <functional>
#include <memory>
#include <string>

namespace tenter {

struct TENTER_API GuardOptions {
  // Called once. The guard also watches the tenter modules that it calls, registered or not.
  std::function<void()> example;
  // Called once if a valid guard falls: on the thread that made the change, after it, under no
  // lock. That may be while another thread destroys the guard. An exception becomes a warning.
  std::function<void()> on_fall;
};

class TENTER_API Guard {
 public:
  // Watches `root` and the modules under it. Takes time in proportion to their number.
  template <std::derived_from<torch::nn::Module> Root>
  explicit Guard(const Root& root, GuardOptions options = {}) : Guard() {
    detail::note_module_size<Root>();
    watch(root, std::move(options));
  }
  // The guard that was moved from is not valid.
  Guard(Guard&& other) noexcept;
  Guard& operator=(Guard&& other) noexcept;
  ~Guard();

  bool valid() const noexcept { return valid_.load(std::memory_order_acquire); }

  // The module and the change. Empty while the guard is valid.
  std::string reason() const;

  // Walks the modules for edits that C++ cannot announce: an assignment to a member, and anything
  // done to a stock module. Falls if it finds one, and returns valid(). It also falls if it
  // cannot see a module's members, unless that was sealed before the guard was made. No other
  // thread may be editing them, and a stock root that is not in a holder must still exist.
  bool verify();

 private:
  class State;

  Guard();
  void watch(const torch::nn::Module& root, GuardOptions options);

  std::atomic<bool> valid_{false};
  std::unique_ptr<State> state_;
};

}  // namespace tenter
