// How a recording of a step meets hooks. While a barrier lives, each hooked call on its thread asks
// it first: an ordinary hook stops the recording before it runs, and a traced one is recorded. Such
// calls go through original bodies instead of compiled ones, and only traced observers see them.
#pragma once

#include <absl/functional/function_ref.h>
#include <tenter/hookable.h>

#include <functional>
#include <memory>
#include <vector>

namespace tenter::detail {

class HookEntry;

class HookBarrier {
 public:
  using Tensors = std::vector<at::Tensor>;
  // For each tensor, and each step: whether that step had one. Empty if all had.
  using Presence = std::vector<std::vector<bool>>;
  // Each tensor holds those of all the steps that ran, in the order of the sequence.
  using Receiver = std::function<void(const Tensors& steps, const Presence& present)>;
  using GradientHooks = absl::FunctionRef<void(Tensors& grad_inputs, Tensors& grad_outputs)>;

  // The backward hooks of one call.
  class Gates {
   public:
    virtual ~Gates() = default;
    virtual void finish(Tensors& outputs, GradientHooks pre_hooks, GradientHooks hooks) = 0;
  };

  HookBarrier();
  HookBarrier(const HookBarrier&) = delete;
  HookBarrier& operator=(const HookBarrier&) = delete;
  virtual ~HookBarrier();

  // Null if there is none.
  static HookBarrier* current();
  static bool active() { return current() != nullptr; }

  // Throws, to abandon a call that would run an ordinary hook.
  virtual void stop_at(const Hookable& module) = 0;
  virtual bool shows_observers() const = 0;
  virtual void trace(const Hookable& module, HookEntry& entry, absl::FunctionRef<void()> hook) = 0;
  // `at_inputs` says that there are more than pre-hooks.
  virtual std::unique_ptr<Gates> gate(const Hookable& module, Tensors& inputs, bool at_inputs) = 0;

  // For a traced hook or observer. If the call does run fused, `receiver` gets the real tensors
  // after the kernel.
  virtual void tap(const Tensors& tensors, Receiver receiver) = 0;
  // The same for a backward pre-hook's grad_outputs, after each backward pass.
  virtual void tap_gradients(const Tensors& gradients, Receiver receiver) = 0;
  // Something to tap that is true if any of them holds NaN.
  virtual at::Tensor has_nan(const Tensors& tensors) = 0;

 private:
  HookBarrier* outer_;
};

}  // namespace tenter::detail
