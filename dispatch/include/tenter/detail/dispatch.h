// A module's call: a flag test and the body, or the hooked path.
#pragma once

#include <tenter/detail/hooked_call.h>

#include <array>
#include <span>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

namespace tenter::detail {

// A standard container claims to be copyable even if its items are not.
template <class T>
constexpr bool is_copyable() {
  if constexpr (requires { requires !std::is_same_v<T, typename T::value_type>; }) {
    return std::is_copy_constructible_v<T> && is_copyable<typename T::value_type>();
  } else if constexpr (requires { typename T::second_type; }) {
    return std::is_copy_constructible_v<T> && is_copyable<typename T::second_type>();
  } else {
    return std::is_copy_constructible_v<T>;
  }
}

// How the hooked path keeps an argument. Read-only values that hold tensors are copied, so that
// a hook can replace them; nothing else is.
template <class Arg, class Value = std::remove_cvref_t<Arg>>
struct Held {
  using Given = std::remove_reference_t<Arg>;

  static decltype(auto) hold(Arg&& arg) {
    if constexpr (!HoldsTensors<Value>) {
      return LentValue<Given>{std::addressof(arg)};
    } else if constexpr (std::is_const_v<Given>) {
      return Value(arg);
    } else {
      return std::forward<Arg>(arg);
    }
  }
};

template <>
struct Held<const at::Tensor&> {
  static LentTensor hold(const at::Tensor& tensor) { return {&tensor}; }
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

template <class Arg>
constexpr bool is_consumed() {
  if constexpr (std::is_reference_v<Arg>) {
    return false;
  } else {
    return !is_copyable<Arg>();
  }
}

template <class Arg, class Kept>
inline constexpr bool kIsLentValue = std::is_same_v<Kept, LentValue<std::remove_reference_t<Arg>>>;

template <class Arg>
inline constexpr ArgumentForm kArgumentForm{
    &typeid(Arg), is_consumed<Arg>(),
    !kIsLentValue<Arg, decltype(Held<Arg>::hold(std::declval<Arg>()))>};

// What the body gets. Where it would take the value away from the forward hooks, that is a copy.
template <class Arg, class Value>
decltype(auto) lend(Value& held) {
  if constexpr (std::is_same_v<Value, LentTensor>) {
    return *held.tensor;
  } else if constexpr (kIsLentValue<Arg, Value>) {
    return lend<Arg>(*held.value);
  } else if constexpr (std::is_reference_v<Arg>) {
    return held;
  } else if constexpr (is_consumed<Arg>()) {
    return std::move(held);
  } else {
    return Arg(held);
  }
}

template <class Value>
void append_tensors(Value& value, std::vector<at::Tensor>& tensors) {
  using Plain = std::remove_const_t<Value>;
  const auto append = [&](const at::Tensor& tensor) { tensors.push_back(tensor); };
  if constexpr (!std::is_const_v<Value>) {
    for_each_tensor(value, append);
  } else if constexpr (HoldsTensors<Plain>) {
    Plain copy = value;
    for_each_tensor(copy, append);
  }
}

template <class... Values>
std::vector<at::Tensor> tensors_in(Values&... values) {
  std::vector<at::Tensor> tensors;
  (append_tensors(values, tensors), ...);
  return tensors;
}

template <class Result, class Body, class... Args>
C10_NOINLINE Result call_substituted(Substitute& substitute, Body& body, Args&&... args) {
  using Compiled = CompiledBody<Result, Args...>;
  BodyChoice choice(substitute, typeid(Compiled));
  if (choice.compiled() == nullptr) return body(std::forward<Args>(args)...);
  const auto& compiled = *static_cast<const Compiled*>(choice.compiled());
  if constexpr (HoldsTensors<Result>) {
    if (at::GradMode::is_enabled() && choice.begin_backward_check(tensors_in(args...))) {
      if (Result result = compiled(args...); choice.accept_compiled(tensors_in(result)))
        return result;
      Result original = body(std::forward<Args>(args)...);
      choice.compare_with_original(tensors_in(original));
      return original;
    }
  }
  return compiled(args...);
}

template <class Result, class Body, class... Args>
C10_NOINLINE Result call_hooked(Hookable& module, Body body, Args&&... args) {
  HookedCall call(module);
  const auto run_body = [&](Args&&... given) -> Result {
    Substitute* const substitute = call.substitute();
    if (substitute == nullptr) return body(std::forward<Args>(given)...);
    return call_substituted<Result, Body, Args...>(*substitute, body, std::forward<Args>(given)...);
  };
  if (!call.has_audience()) return run_body(std::forward<Args>(args)...);

  std::array<Argument, sizeof...(Args)> arguments{
      Argument{&kArgumentForm<Args>, static_cast<const void*>(std::addressof(args))}...};
  const auto run_all = [&](auto&&... held) -> Result {
    try {
      call.before_body(arguments, held...);
      if constexpr (std::is_void_v<Result>) {
        run_body(lend<Args>(held)...);
        call.after_body();
      } else {
        Result result = run_body(lend<Args>(held)...);
        call.after_body(result);
        return result;
      }
    } catch (...) {
      call.unwind();
      throw;
    }
  };
  return run_all(Held<Args>::hold(std::forward<Args>(args))...);
}

template <class Result, class Body, class... Args>
Result dispatch(Hookable& module, Body body, Args&&... args) {
  static_assert(
      !(std::is_reference_v<Result> && HoldsTensors<std::remove_cvref_t<Result>>),
      "A tenter module must return its tensors by value, so that hooks can replace them.");
  if (C10_UNLIKELY(!module.call_is_plain())) {
    return call_hooked<Result>(module, body, std::forward<Args>(args)...);
  }
  return body(std::forward<Args>(args)...);
}

}  // namespace tenter::detail
