// What Hooked has to find out about the layer that it wraps.
#pragma once

#include <tenter/export.h>
#include <tenter/flatten.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <string>
#include <tuple>
#include <type_traits>

namespace torch::nn {
struct ASMoutput;
}  // namespace torch::nn

namespace tenter {

template <>
struct Flatten<torch::nn::ASMoutput> {
  static void visit(auto& result, auto&& on_tensor) { on_tensor(result.output); }
};

namespace detail {

template <class M>
struct LayerOf : std::type_identity<M> {};
template <class M>
  requires requires { typename M::ContainedType; }
struct LayerOf<M> : std::type_identity<typename M::ContainedType> {};

template <class Class, class Result, class... Args>
auto signature_of(Result (Class::*)(Args...)) -> std::type_identity<Result(Args...)>;
template <class Class, class Result, class... Args>
auto signature_of(Result (Class::*)(Args...) const) -> std::type_identity<Result(Args...)>;

template <class Layer>
concept HasOneForward = requires { signature_of(&Layer::forward); };

// A template or an overload set is taken to map a tensor to a tensor.
template <class Layer>
struct SignatureOf : std::type_identity<at::Tensor(const at::Tensor&)> {};
template <HasOneForward Layer>
struct SignatureOf<Layer> : decltype(signature_of(&Layer::forward)){};

// Each of these bases repeats one public member of the layer, if the layer has it.
#define TENTER_MEMBER_ALIAS(Alias, member)                                    \
  template <class Layer>                                                      \
  struct Alias {                                                              \
    explicit Alias(Layer& /*layer*/) {}                                       \
  };                                                                          \
  template <class Layer>                                                      \
    requires requires(Layer& layer) { layer.member; }                         \
  struct Alias<Layer> {                                                       \
    explicit Alias(Layer& layer) : member(layer.member) {}                    \
    decltype(Layer::member)& member; /* NOLINT(bugprone-macro-parentheses) */ \
  }
TENTER_MEMBER_ALIAS(WeightAlias, weight);
TENTER_MEMBER_ALIAS(BiasAlias, bias);
TENTER_MEMBER_ALIAS(OptionsAlias, options);
#undef TENTER_MEMBER_ALIAS

// A subclass may name its base's protected members, and pointers to them work on any such base.
struct TENTER_API StockDefaults : torch::nn::Module {
  static constexpr auto kAny = &StockDefaults::_forward_has_default_args;
  static constexpr auto kRequired = &StockDefaults::_forward_num_required_args;
  static constexpr auto kPopulate = &StockDefaults::_forward_populate_default_args;
};

template <class Layer>
struct StockRecurrentWeights : Layer {
  static at::Tensor* find(Layer& layer, const std::string& name) {
    const auto& names = layer.*&StockRecurrentWeights::flat_weights_names_;
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return nullptr;
    return &(layer.*&StockRecurrentWeights::flat_weights_)[found - names.begin()];
  }
};

template <class Layer>
at::Tensor* parameter_member_of(Layer& layer, [[maybe_unused]] const std::string& name) {
  if constexpr (requires { layer.parameter_member(name); }) return layer.parameter_member(name);
  if constexpr (requires { layer.all_weights(); }) {
    return StockRecurrentWeights<Layer>::find(layer, name);
  }
#define TENTER_TRY_MEMBER(member)                                                            \
  if constexpr (requires { requires std::is_same_v<decltype(layer.member), at::Tensor>; }) { \
    if (name == #member) return &layer.member;                                               \
  }
  TENTER_TRY_MEMBER(weight)
  TENTER_TRY_MEMBER(bias)
  TENTER_TRY_MEMBER(weight_ih)
  TENTER_TRY_MEMBER(weight_hh)
  TENTER_TRY_MEMBER(bias_ih)
  TENTER_TRY_MEMBER(bias_hh)
  TENTER_TRY_MEMBER(in_proj_weight)
  TENTER_TRY_MEMBER(in_proj_bias)
  TENTER_TRY_MEMBER(q_proj_weight)
  TENTER_TRY_MEMBER(k_proj_weight)
  TENTER_TRY_MEMBER(v_proj_weight)
#undef TENTER_TRY_MEMBER
  return nullptr;
}

}  // namespace detail
}  // namespace tenter
