#include "cells/layers/recording_barrier.h"

#include <algorithm>
#include <bit>

#include "cells/record/gradient_hooks.h"
#include "cells/record/recording.h"
#include "hooks/hook_table.h"
#include "hooks/named_types.h"

namespace tenter::detail {
namespace {

// save() may make its tensors anew. The recording has its own checks for those.
bool have_same_numbers(const HookState& before, const HookState& after) {
  return std::ranges::equal(before.values(), after.values(), [](const auto& a, const auto& b) {
    const auto is_same = [&]<class T>(const T& value) {
      if constexpr (std::same_as<T, at::Tensor>) {
        return true;
      } else if constexpr (std::same_as<T, double>) {
        return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(std::get<T>(b.second));
      } else {
        return value == std::get<T>(b.second);
      }
    };
    return a.first == b.first && a.second.index() == b.second.index() &&
           std::visit(is_same, a.second);
  });
}

class RecordedGates final : public HookBarrier::Gates {
 public:
  RecordedGates(std::function<std::string()> where, Tensors& inputs, bool at_inputs)
      : where_(std::move(where)) {
    record::trace_hook(0, where_, [&] { hooks_.emplace(inputs, at_inputs); });
  }

  void finish(Tensors& outputs, HookBarrier::GradientHooks pre_hooks,
              HookBarrier::GradientHooks hooks) override {
    record::trace_hook(0, where_, [&] { hooks_->finish(outputs, pre_hooks, hooks); });
  }

 private:
  std::function<std::string()> where_;
  std::optional<record::GradientHooks> hooks_;
};

}  // namespace

record::Obstacle obstacle_of_hooks(const Hookable& module, const std::string& description) {
  return {.reason = table_of(module)->has_untraced_hooks() ? description + " has hooks"
                                                           : "a global hook is registered",
          .expected = true};
}

bool has_untraced_hooks(const Hookable& module) {
  return module.call_is_hooked() &&
         (table_of(module)->has_untraced_hooks() || global_table()->has_untraced_hooks());
}

void RecordingBarrier::check_for_side_effects() const {
  TORCH_CHECK(changed_hook_.empty(), "tenter: ", changed_hook_,
              " changes its own state, but a fused sequence does not call it at each step. "
              "Register it without {.traced = true}.");
  TORCH_CHECK(
      !has_traced_ || hooks_gained_on_this_thread() >= hooks_before_,
      "tenter: a step or a traced hook in it has removed a hook, which has then run only on "
      "tensors without data. Register that one without {.traced = true}.");
}

void RecordingBarrier::stop_at(const Hookable& module) {
  stop_(obstacle_of_hooks(module, describe_(module)));
}

std::string RecordingBarrier::describe_hook(const Hookable& module, const HookEntry& entry) const {
  constexpr std::array kKinds{"forward pre-hook", "forward hook", "backward pre-hook",
                              "backward hook"};
  const auto global = global_table()->lists();
  const bool is_global =
      global && std::ranges::any_of((*global)[entry.role],
                                    [&](const auto& each) { return each.get() == &entry; });
  const auto* type = hook_types().find(*entry.type);
  return c10::str(is_global ? "a global traced " : "a traced ",
                  kKinds.at(static_cast<size_t>(entry.role)),
                  type != nullptr ? " (" + type->name + ")" : "", " on ", describe_(module));
}

void RecordingBarrier::trace(const Hookable& module, HookEntry& entry,
                             absl::FunctionRef<void()> hook) {
  has_traced_ = true;
  const std::optional<HookState> before = saved_state(entry);
  record::trace_hook(
      entry.type->hash_code(), [&] { return "in " + describe_hook(module, entry); }, hook);
  const std::optional<HookState> after = before ? saved_state(entry) : std::nullopt;
  if (before && after && !have_same_numbers(*before, *after))
    changed_hook_ = describe_hook(module, entry);
}

std::unique_ptr<HookBarrier::Gates> RecordingBarrier::gate(const Hookable& module, Tensors& inputs,
                                                           bool at_inputs) {
  return std::make_unique<RecordedGates>(
      [this, &module] { return "in the traced backward hooks on " + describe_(module); }, inputs,
      at_inputs);
}

void RecordingBarrier::tap(const Tensors& tensors, Receiver receiver) {
  record::tap(tensors, std::move(receiver));
}

void RecordingBarrier::tap_gradients(const Tensors& gradients, Receiver receiver) {
  record::tap_gradients(gradients, std::move(receiver));
}

at::Tensor RecordingBarrier::has_nan(const Tensors& tensors) { return record::has_nan(tensors); }

}  // namespace tenter::detail
