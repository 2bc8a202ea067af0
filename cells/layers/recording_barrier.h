// Joins the hooks of modules to the recording of a step.
#pragma once

#include <functional>
#include <string>

#include "cells/record/recurrence.h"
#include "dispatch/hook_barrier.h"
#include "hooks/hook_table.h"

namespace tenter::detail {

// For a module that has a hook which is not traced, or meets a global one. `description` names it.
record::Obstacle obstacle_of_hooks(const Hookable& module, const std::string& description);
bool has_untraced_hooks(const Hookable& module);

class RecordingBarrier final : public HookBarrier {
 public:
  using Describe = absl::FunctionRef<std::string(const Hookable&)>;
  using Stop = absl::FunctionRef<void(record::Obstacle)>;

  RecordingBarrier(Describe describe, Stop stop, bool shows_observers)
      : describe_(describe), stop_(stop), shows_observers_(shows_observers) {}

  // Call after the recording. Throws if a hook has changed its own state, or has been removed.
  void check_for_side_effects() const;

  void stop_at(const Hookable& module) override;
  bool shows_observers() const override { return shows_observers_; }
  void trace(const Hookable& module, HookEntry& entry, absl::FunctionRef<void()> hook) override;
  std::unique_ptr<Gates> gate(const Hookable& module, Tensors& inputs, bool at_inputs) override;
  void tap(const Tensors& tensors, Receiver receiver) override;
  void tap_gradients(const Tensors& gradients, Receiver receiver) override;
  at::Tensor has_nan(const Tensors& tensors) override;

 private:
  std::string describe_hook(const Hookable& module, const HookEntry& entry) const;

  Describe describe_;
  Stop stop_;
  bool shows_observers_;
  std::string changed_hook_;
  bool has_traced_ = false;
  int64_t hooks_before_ = hooks_gained_on_this_thread();
};

}  // namespace tenter::detail
