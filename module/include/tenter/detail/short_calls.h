// Default arguments cannot be forwarded, so a wrapper gets one overload for each shorter call that
// its Body accepts.
#pragma once

#include <tenter/detail/dispatch.h>
#include <tenter/detail/layer_traits.h>

#include <tuple>
#include <utility>
#include <vector>

namespace tenter::detail {

// The Body of a Hooked.
template <class Layer>
struct LayerBody {
  template <class... Given>
  static constexpr bool accepts() {
    return HasOneForward<Layer>&&
      requires(Layer & layer)
    {
      layer.forward(std::declval<Given>()...);
    };
  }
  static decltype(auto) call(auto& wrapper, auto&&... given) {
    return wrapper.layer(nullptr).forward(std::forward<decltype(given)>(given)...);
  }
};

template <class Wrapper, class Body, class Result, class... Given>
struct ShortCall {  // NOLINT(bugprone-crtp-constructor-accessibility): ShortCallSet is between.
  static constexpr bool kAccepted = Body::template accepts<Given...>();

  Result forward(Given... given)
    requires kAccepted
  {
    auto& wrapper = static_cast<Wrapper&>(*this);
    const auto body = [&wrapper](auto&&... held) -> Result {
      return Body::call(wrapper, std::forward<decltype(held)>(held)...);
    };
    return dispatch<Result>(wrapper, body, std::forward<Given>(given)...);
  }

  static void add_body_type(std::vector<const std::type_info*>& types) {
    if constexpr (kAccepted) types.push_back(&typeid(CompiledBody<Result, Given...>));
  }
};

template <class... Calls>
struct ShortCallSet : Calls... {
  using Calls::forward...;

  static std::vector<const std::type_info*> short_body_types() {
    std::vector<const std::type_info*> types;
    (Calls::add_body_type(types), ...);
    return types;
  }
};

template <>
struct ShortCallSet<> {
  void forward(std::nullptr_t) = delete;
  static std::vector<const std::type_info*> short_body_types() { return {}; }
};

template <class Wrapper, class Body, class Result, class... Args>
struct ShortCallsOf {
  template <size_t... Index>
  static auto first(std::index_sequence<Index...>)
      -> ShortCall<Wrapper, Body, Result, std::tuple_element_t<Index, std::tuple<Args...>>...>;
  template <size_t... Count>
  static auto all(std::index_sequence<Count...>)
      -> ShortCallSet<decltype(first(std::make_index_sequence<Count>()))...>;

  using Type = decltype(all(std::index_sequence_for<Args...>()));
};

}  // namespace tenter::detail
