// Lets a hook be saved with its module: give its type a name, and say what its state is.
//
//   struct Scale {
//     double factor = 1;
//     void operator()(tenter::Call& call) const { call.outputs[0] = call.outputs[0] * factor; }
//     void save(tenter::HookState& state) const { state.set("factor", factor); }
//     void load(const tenter::HookState& state) { factor = state.get<double>("factor"); }
//   };
//   TENTER_REGISTER_HOOK(Scale, "app.Scale");
//
// Numbers, strings and tensors come back bit for bit. load() is called on a default-constructed
// hook. A type without members needs neither function. to() converts in place the tensors that
// save() gives, so give the hook's own, and not a detach() or a clone().
#pragma once

#include <tenter/call.h>
#include <tenter/export.h>

#include <concepts>
#include <cstdint>
#include <limits>
#include <map>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>

namespace tenter {

class TENTER_API HookState {
 public:
  using Value = std::variant<bool, int64_t, uint64_t, double, std::string, at::Tensor>;

  template <class T>
  void set(const std::string& key, const T& value) {
    values_.insert_or_assign(key, Value(std::in_place_type<Stored<T>>, value));
  }

  // Throws unless there is such a key, and its value is of T's kind and within T's range.
  template <class T>
  T get(const std::string& key) const {
    if constexpr (std::integral<T> && !std::same_as<T, bool>) {
      return static_cast<T>(
          integer(key, std::numeric_limits<T>::min(), std::numeric_limits<T>::max()));
    } else {
      return static_cast<T>(std::get<Stored<T>>(find(key, Stored<T>())));
    }
  }

  bool contains(const std::string& key) const { return values_.contains(key); }
  const std::map<std::string, Value>& values() const { return values_; }

 private:
  template <class T>
  static auto stored() {
    if constexpr (std::same_as<T, bool> || std::same_as<T, at::Tensor>) {
      return T();
    } else if constexpr (std::integral<T>) {
      return std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>();
    } else if constexpr (std::same_as<T, float> || std::same_as<T, double>) {
      return double();
    } else {
      static_assert(std::is_constructible_v<std::string, const T&>,
                    "A HookState holds bools, integers, floats, doubles, strings and tensors.");
      return std::string();
    }
  }
  template <class T>
  using Stored = decltype(stored<T>());

  const Value& find(const std::string& key, const Value& of_kind) const;
  // A negative one as its two's complement.
  uint64_t integer(const std::string& key, int64_t min, uint64_t max) const;

  std::map<std::string, Value> values_;
};

namespace detail {

// Both are null if the type cannot be called as a Function.
template <class Function>
struct HookCodec {
  void (*save)(const Function& hook, HookState& state) = nullptr;
  Function (*load)(const HookState& state) = nullptr;
};

struct TENTER_API HookCodecs {
  HookCodec<Hook> forward;
  HookCodec<BackwardHook> backward;
};

TENTER_API bool register_hook_type(std::string name, const std::type_info& type, HookCodecs codecs);

template <class T>
concept HasHookState = requires(T& hook, HookState& state) {
  std::as_const(hook).save(state);
  hook.load(std::as_const(state));
};

template <class T, class Function>
HookCodec<Function> codec_of() {
  if constexpr (!std::is_constructible_v<Function, T>) {
    return {};
  } else if constexpr (!HasHookState<T>) {
    return {[](const Function&, HookState&) {}, [](const HookState&) { return Function(T()); }};
  } else {
    return {[](const Function& hook, HookState& state) { hook.template target<T>()->save(state); },
            [](const HookState& state) {
              T hook{};
              hook.load(state);
              return Function(std::move(hook));
            }};
  }
}

template <class T>
bool register_hook_type(std::string name) {
  static_assert(std::is_constructible_v<Hook, T> || std::is_constructible_v<BackwardHook, T>,
                "A hook must be copyable, and take a tenter::Call& or a tenter::BackwardCall&.");
  static_assert(std::is_default_constructible_v<T>, "A saved hook needs a default constructor.");
  static_assert(HasHookState<T> || std::is_empty_v<T>,
                "A saved hook that has members needs `void save(tenter::HookState&) const` and "
                "`void load(const tenter::HookState&)`.");
  return register_hook_type(std::move(name), typeid(T),
                            {codec_of<T, Hook>(), codec_of<T, BackwardHook>()});
}

}  // namespace detail
}  // namespace tenter

// At namespace scope. Files know the type by `name`, so keep that when you rename the type.
#define TENTER_REGISTER_HOOK(Type, name)                                         \
  [[maybe_unused]] static const bool C10_ANONYMOUS_VARIABLE(tenter_registered) = \
      ::tenter::detail::register_hook_type<Type>(name)
