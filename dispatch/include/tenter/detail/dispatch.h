// A module's call: a flag test and the body, or the hooked path.
#pragma once

#include <tenter/flatten.h>
#include <tenter/hookable.h>

#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenter::detail {

struct HookEntry;
enum class HookKind : uint8_t;

// The part of a hooked call that does not depend on the signature.
class HookedCall {
 public:
  explicit HookedCall(Hookable& module);

  template <class... Args>
  void run_pre_hooks(Args&... args) {
    (gather(args, call_.inputs), ...);
    if (!run_pre_hooks_on_call()) return;
    [[maybe_unused]] const at::Tensor* next = call_.inputs.data();
    (for_each_tensor(args, [&](at::Tensor& tensor) { tensor = *next++; }), ...);
  }

  template <class... Result>
  void run_forward_hooks(Result&... result) {
    (gather(result, call_.outputs), ...);
    run_forward_hooks_on_call();
    [[maybe_unused]] at::Tensor* next = call_.outputs.data();
    (for_each_tensor(result, [&](at::Tensor& tensor) { tensor = std::move(*next++); }), ...);
  }

  // Runs the always_call hooks that an exception has cut off. Their own errors become warnings.
  void unwind();

 private:
  using List = std::shared_ptr<const std::vector<std::shared_ptr<const HookEntry>>>;

  template <class T>
  static void gather(T& value, Call::Tensors& tensors) {
    for_each_tensor(value, [&](at::Tensor& tensor) { tensors.push_back(tensor); });
  }

  // The global list and the module's own.
  std::array<List, 2> lists(HookKind kind) const;
  bool run_pre_hooks_on_call();
  void run_forward_hooks_on_call();

  Call call_;
  std::optional<std::array<List, 2>> forward_hooks_;
  size_t forward_hooks_started_ = 0;
};

// How the hooked path keeps an argument. Tensors that the caller lent read-only are copied, so that
// a hook can replace them; everything else stays a reference.
template <class Arg, class Value = std::remove_cvref_t<Arg>>
struct Held {
  using Type =
      std::conditional_t<HoldsTensors<Value> && std::is_const_v<std::remove_reference_t<Arg>>,
                         Value, Arg&&>;
  static Type hold(Arg&& arg) { return std::forward<Arg>(arg); }
};

template <class Arg, HoldsTensors Item>
struct Held<Arg, c10::ArrayRef<Item>> {
  using Type = std::vector<Item>;
  static Type hold(c10::ArrayRef<Item> items) { return items.vec(); }
};

template <class Arg, HoldsTensors Item>
struct Held<Arg, std::span<const Item>> {
  using Type = std::vector<Item>;
  static Type hold(std::span<const Item> items) { return {items.begin(), items.end()}; }
};

template <class Result, class Body, class... Args>
C10_NOINLINE Result call_hooked(Hookable& module, Body body, Args&&... args) {
  HookedCall call(module);
  std::tuple<typename Held<Args>::Type...> held{Held<Args>::hold(std::forward<Args>(args))...};
  try {
    std::apply([&](auto&... values) { call.run_pre_hooks(values...); }, held);
    if constexpr (std::is_void_v<Result>) {
      std::apply(body, std::move(held));
      call.run_forward_hooks();
    } else {
      Result result = std::apply(body, std::move(held));
      call.run_forward_hooks(result);
      return result;
    }
  } catch (...) {
    call.unwind();
    throw;
  }
}

template <class Result, class Body, class... Args>
Result dispatch(Hookable& module, Body body, Args&&... args) {
  static_assert(
      !(std::is_reference_v<Result> && HoldsTensors<std::remove_cvref_t<Result>>),
      "A tenter module must return its tensors by value, so that hooks can replace them.");
  if (C10_UNLIKELY(module.call_is_hooked())) {
    return call_hooked<Result>(module, body, std::forward<Args>(args)...);
  }
  return body(std::forward<Args>(args)...);
}

}  // namespace tenter::detail
