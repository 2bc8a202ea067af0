// Which tensors of an argument or result a hook sees.
//
// Tensors are found in optionals, pairs, tuples, arrays, containers and maps, at any depth. Values
// of other types pass through a hooked call untouched, unless they specialise Flatten:
//
//   template <>
//   struct tenter::Flatten<Batch> {
//     static void visit(Batch& batch, auto&& on_tensor) {
//       tenter::for_each_tensor(batch.images, on_tensor);
//       tenter::for_each_tensor(batch.masks, on_tensor);
//     }
//   };
#pragma once

#include <ATen/core/Tensor.h>
#include <tenter/export.h>
#include <torch/ordered_dict.h>

#include <optional>
#include <tuple>
#include <type_traits>
#include <utility>

namespace tenter {

template <class T>
struct Flatten;

namespace detail {
// Tells a visitor that cares that this tensor may be left undefined.
struct TENTER_API MayBeAbsent {};
}  // namespace detail

template <class T>
concept HoldsTensors = requires { sizeof(Flatten<T>); };

// Calls `on_tensor(at::Tensor&)` for each tensor in `value`, depth first.
template <class T, class Visitor>
void for_each_tensor(T& value, Visitor&& on_tensor) {
  if constexpr (HoldsTensors<T>) Flatten<T>::visit(value, on_tensor);
}

template <>
struct Flatten<at::Tensor> {
  static void visit(at::Tensor& tensor, auto&& on_tensor) { on_tensor(tensor); }
};

// An absent tensor keeps its place, as an undefined one, so that those after it keep their index.
template <>
struct Flatten<std::optional<at::Tensor>> {
  static void visit(std::optional<at::Tensor>& value, auto&& on_tensor) {
    at::Tensor tensor = value.value_or(at::Tensor());
    const bool was_defined = tensor.defined();
    if constexpr (std::is_invocable_v<decltype(on_tensor), at::Tensor&, detail::MayBeAbsent>) {
      on_tensor(tensor, detail::MayBeAbsent{});
    } else {
      on_tensor(tensor);
    }
    if (tensor.defined()) {
      value = std::move(tensor);
    } else if (was_defined) {
      value.reset();
    }
  }
};

template <HoldsTensors T>
struct Flatten<std::optional<T>> {
  static void visit(std::optional<T>& value, auto&& on_tensor) {
    if (value) for_each_tensor(*value, on_tensor);
  }
};

template <class First, class Second>
  requires HoldsTensors<First> || HoldsTensors<Second>
struct Flatten<std::pair<First, Second>> {
  static void visit(std::pair<First, Second>& pair, auto&& on_tensor) {
    for_each_tensor(pair.first, on_tensor);
    for_each_tensor(pair.second, on_tensor);
  }
};

template <class... Items>
  requires(HoldsTensors<Items> || ...)
struct Flatten<std::tuple<Items...>> {
  static void visit(std::tuple<Items...>& tuple, auto&& on_tensor) {
    std::apply([&](auto&... items) { (for_each_tensor(items, on_tensor), ...); }, tuple);
  }
};

template <class Key, HoldsTensors Value>
struct Flatten<torch::OrderedDict<Key, Value>> {
  static void visit(torch::OrderedDict<Key, Value>& items, auto&& on_tensor) {
    for (auto& item : items) for_each_tensor(item.value(), on_tensor);
  }
};

namespace detail {

template <class T>
concept ContainerOfTensors = requires(T& container) {
  { *container.begin() } -> std::same_as<typename T::value_type&>;
  container.max_size();  // Unlike a span, it owns its items.
} && !std::is_same_v<T, typename T::value_type> && HoldsTensors<typename T::value_type>;

}  // namespace detail

template <detail::ContainerOfTensors Container>
struct Flatten<Container> {
  static void visit(Container& items, auto&& on_tensor) {
    for (auto& item : items) for_each_tensor(item, on_tensor);
  }
};

}  // namespace tenter
