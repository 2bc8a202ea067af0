// A subclass of tenter::Module that declared a forward() of its own would be called past its hooks.
// `final` stops the same signature. Any other is stopped here, wherever the class's type is seen:
// in a holder, a container or a tenter parent.
#pragma once

#include <torch/nn/pimpl.h>

#include <type_traits>

namespace tenter::detail {

template <class T>
concept HidesForward = requires { typename T::ForwardOwner; } && !requires {
  requires std::is_same_v<decltype(&T::forward), decltype(&T::ForwardOwner::forward)>;
};

template <class T>
struct RefuseHiddenForward {
  static_assert(!HidesForward<T>,
                "This tenter::Module declares its own forward(), which would skip its hooks. "
                "Rename it to compute(), with the signature that tenter::Module<...> names.");
};

}  // namespace tenter::detail

// A holder may be declared while its class is still incomplete.
template <class T>
  requires requires { sizeof(T); } && tenter::detail::HidesForward<T>
class torch::nn::ModuleHolder<T> : tenter::detail::RefuseHiddenForward<T> {};

template <tenter::detail::HidesForward T>
struct torch::detail::has_forward<T> : tenter::detail::RefuseHiddenForward<T>, std::true_type {};
