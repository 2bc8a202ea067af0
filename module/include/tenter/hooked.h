// Gives hooks to a stock module, or to one of your own that you would rather not change.
//
//   tenter::Hooked<torch::nn::Conv2d> conv(3, 16, 5);
//   conv->register_forward_hook(hook);
//   torch::nn::init::zeros_(conv->bias);
//
// It takes the layer's constructor arguments and has the layer's parameters, buffers and children
// under the same names, so optimizers and checkpoints see no difference. It holds the layer rather
// than inheriting from it, so no cast leads to a forward() that skips the hooks.
#pragma once

#include <tenter/module.h>

#include <concepts>
#include <memory>
#include <utility>

namespace tenter {
namespace detail {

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

template <class Class, class Result, class... Args>
auto signature_of(Result (Class::*)(Args...)) -> std::type_identity<Result(Args...)>;
template <class Class, class Result, class... Args>
auto signature_of(Result (Class::*)(Args...) const) -> std::type_identity<Result(Args...)>;

template <class Layer>
using ForwardSignature = typename decltype(signature_of(&Layer::forward))::type;

template <class M>
struct LayerOf : std::type_identity<M> {};
template <class M>
  requires requires { typename M::ContainedType; }
struct LayerOf<M> : std::type_identity<typename M::ContainedType> {};

}  // namespace detail

template <class Layer, class Signature = detail::ForwardSignature<Layer>>
class HookedImpl;

template <class Layer, class Result, class... Args>
class HookedImpl<Layer, Result(Args...)> final : public Module<Result(Args...)>,
                                                 public detail::WeightAlias<Layer>,
                                                 public detail::BiasAlias<Layer>,
                                                 public detail::OptionsAlias<Layer> {
 public:
  template <class... Options>
    requires std::constructible_from<Layer, Options...>
  explicit HookedImpl(Options&&... options)
      : HookedImpl(Adopt{}, std::make_shared<Layer>(std::forward<Options>(options)...)) {}

  // For the layer's other members. Calling its forward() runs none of this module's hooks.
  Layer& layer() const { return *layer_; }

  // Calls the layer with its trailing arguments left at their defaults.
  template <class... Given>
  Result forward_with_defaults(Given&&... given) {
    const auto body = [this](auto&&... held) -> Result {
      return layer_->forward(std::forward<decltype(held)>(held)...);
    };
    return detail::dispatch<Result>(*this, body, std::as_const(given)...);
  }

  void train(bool on = true) override {
    Hookable::train(on);
    layer_->train(on);
  }
  void to(torch::Device device, torch::Dtype dtype, bool non_blocking = false) override {
    layer_->to(device, dtype, non_blocking);
  }
  void to(torch::Dtype dtype, bool non_blocking = false) override {
    layer_->to(dtype, non_blocking);
  }
  void to(torch::Device device, bool non_blocking = false) override {
    layer_->to(device, non_blocking);
  }
  void save(torch::serialize::OutputArchive& archive) const override { layer_->save(archive); }
  void load(torch::serialize::InputArchive& archive) override { layer_->load(archive); }
  bool is_serializable() const override { return layer_->is_serializable(); }
  void pretty_print(std::ostream& stream) const override { layer_->pretty_print(stream); }

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    auto layer = std::static_pointer_cast<Layer>(layer_->clone(device));
    std::shared_ptr<HookedImpl> copy(new HookedImpl(Adopt{}, std::move(layer)));
    copy->copy_tree_from(*this, device);
    return copy;
  }

 protected:
  Result compute(Args... args) override { return layer_->forward(std::forward<Args>(args)...); }

 private:
  struct Adopt {};

  HookedImpl(Adopt /*tag*/, std::shared_ptr<Layer> layer)
      : Module<Result(Args...)>(layer->name()),
        detail::WeightAlias<Layer>(*layer),
        detail::BiasAlias<Layer>(*layer),
        detail::OptionsAlias<Layer>(*layer),
        layer_(std::move(layer)) {
    this->adopt(*layer_);
    detail::note_module_size<Layer>();
  }

  std::shared_ptr<Layer> layer_;
};

// M is a holder such as torch::nn::Linear, or a module class.
template <class M>
class Hooked : public torch::nn::ModuleHolder<HookedImpl<typename detail::LayerOf<M>::type>> {
 public:
  using Impl = HookedImpl<typename detail::LayerOf<M>::type>;
  using torch::nn::ModuleHolder<Impl>::ModuleHolder;

  template <class... Args>
  decltype(auto) operator()(Args&&... args) {
    if constexpr (requires(Impl& impl) { impl.forward(std::forward<Args>(args)...); }) {
      return this->get()->forward(std::forward<Args>(args)...);
    } else {
      return this->get()->forward_with_defaults(std::forward<Args>(args)...);
    }
  }
};

}  // namespace tenter
