// Gives hooks to a stock module, or to one of your own that you would rather not change.
//
//   tenter::Hooked<torch::nn::Conv2d> conv(3, 16, 5);
//   conv->register_forward_hook(hook);
//   torch::nn::init::zeros_(conv->bias);
//
// It takes the layer's constructor arguments, or a layer that exists. It has the layer's default
// arguments, and its parameters, buffers and children under the same names, so optimizers and
// checkpoints see no difference. It holds the layer rather than inheriting from it, so no cast
// leads to a forward() that skips the hooks.
#pragma once

#include <tenter/detail/holder.h>
#include <tenter/detail/short_calls.h>
#include <tenter/module.h>

#include <algorithm>
#include <concepts>
#include <memory>
#include <utility>

namespace tenter {
namespace detail {
template <class Layer, class Signature>
class CompleteHooked;
}  // namespace detail

template <class Layer, class Signature = typename detail::SignatureOf<Layer>::type>
class HookedImpl;

template <class Layer, class Result, class... Args>
class HookedImpl<Layer, Result(Args...)> : public Module<Result(Args...)>,
                                           public detail::WeightAlias<Layer>,
                                           public detail::BiasAlias<Layer>,
                                           public detail::OptionsAlias<Layer> {
  static_assert(
      requires(Layer& layer) { layer.forward(std::declval<Args>()...); },
      "tenter::Hooked needs a module with a public forward(). If that is overloaded or a template, "
      "name one signature: tenter::Hooked<M, Tensor(const Tensor&, const Tensor&)>.");

 public:
  // What every object of this class is.
  using Complete = detail::CompleteHooked<Layer, Result(Args...)>;

  // For the layer's other members. Calling its forward() runs none of this module's hooks. If the
  // statement edits the layer's parameters, buffers or children, this module follows at its end.
  Layer& layer(detail::LayerAccess* access = detail::LayerAccess().address()) const {
    if (access != nullptr) access->wrapper = this;
    return *layer_;
  }

  void reset_parameters() const
    requires requires(Layer& layer) { layer.reset_parameters(); }
  {
    layer_->reset_parameters();
  }

  // A parent leaves out of its archive what says no, and would lose the hooks with it.
  bool is_serializable() const override {
    const auto lasts = [](const HookInfo& hook) { return !hook.options.transient; };
    return layer_->is_serializable() || std::ranges::any_of(this->hooks(), lasts);
  }
  void pretty_print(std::ostream& stream) const override {
    static_cast<const torch::nn::Module&>(*layer_).pretty_print(stream);
  }

  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<torch::Device>& device = std::nullopt) const override {
    return detail::clone_with(*this, device, [&]() -> std::shared_ptr<HookedImpl> {
      return std::make_shared<Complete>(std::dynamic_pointer_cast<Layer>(layer_->clone(device)));
    });
  }

 private:
  friend Complete;
  template <class, class...>
  friend struct torch::nn::AnyModuleHolder;

  explicit HookedImpl(const std::shared_ptr<Layer>& layer)
      : Module<Result(Args...)>(layer->name()),
        detail::WeightAlias<Layer>(*layer),
        detail::BiasAlias<Layer>(*layer),
        detail::OptionsAlias<Layer>(*layer),
        layer_(layer.get()) {
    this->adopt(layer);
    detail::note_module_size<Layer>();
  }

  Result compute(Args... args) final {
    if (C10_LIKELY(!detail::LayerAccess::concerns_calls(*this))) {
      return layer_->forward(std::forward<Args>(args)...);
    }
    return compute_and_follow(std::forward<Args>(args)...);
  }

  C10_NOINLINE Result compute_and_follow(Args&&... args) {
    detail::LayerAccess access;
    access.begin_call(*this);
    return layer_->forward(std::forward<Args>(args)...);
  }

  at::Tensor* parameter_member(const std::string& name) override {
    return detail::parameter_member_of(*layer_, name);
  }

  void copy_settings_from([[maybe_unused]] const Hookable& source,
                          const std::optional<at::Device>& /*device*/) override {
    if constexpr (requires(Layer& layer) { layer.options = std::as_const(layer.options); }) {
      if (const auto* same = source.as<HookedImpl>()) layer_->options = same->layer_->options;
    }
  }

  bool _forward_has_default_args() override { return (layer_->*detail::StockDefaults::kAny)(); }
  unsigned _forward_num_required_args() override {
    return (layer_->*detail::StockDefaults::kRequired)();
  }
  std::vector<torch::nn::AnyValue> _forward_populate_default_args(
      std::vector<torch::nn::AnyValue>&& arguments) override {
    return (layer_->*detail::StockDefaults::kPopulate)(std::move(arguments));
  }

  Layer* layer_;  // The base owns it.
};

namespace detail {

template <class Layer, class Result, class... Args>
class CompleteHooked<Layer, Result(Args...)> final
    : public HookedImpl<Layer, Result(Args...)>,
      public ShortCallsOf<CompleteHooked<Layer, Result(Args...)>, LayerBody<Layer>, Result,
                          Args...>::Type {
  using Base = HookedImpl<Layer, Result(Args...)>;
  using ShortCalls = typename ShortCallsOf<CompleteHooked, LayerBody<Layer>, Result, Args...>::Type;

 public:
  template <class... Options>
  explicit CompleteHooked(Options&&... options) : Base(make(std::forward<Options>(options)...)) {}

  using Base::forward;
  using ShortCalls::forward;

 private:
  template <class... Options>
  static std::shared_ptr<Layer> make(Options&&... options) {
    constexpr bool kOne = sizeof...(Options) == 1;
    if constexpr (kOne && (torch::detail::is_module_holder_of<Options, Layer>::value && ...)) {
      return (options.ptr(), ...);
    } else if constexpr (kOne && (std::convertible_to<Options, std::shared_ptr<Layer>> && ...)) {
      TORCH_CHECK((options && ...), "tenter::Hooked: expected a layer, but got a null pointer.");
      return (std::forward<Options>(options), ...);
    } else {
      return std::make_shared<Layer>(std::forward<Options>(options)...);
    }
  }

  std::vector<const std::type_info*> body_types() const override {
    auto types = ShortCalls::short_body_types();
    types.push_back(&typeid(CompiledBody<Result, Args...>));
    return types;
  }
};

template <class M, class Signature>
using HookedHolder = Holder<HookedImpl<typename LayerOf<M>::type, Signature>,
                            CompleteHooked<typename LayerOf<M>::type, Signature>>;

}  // namespace detail

// M is a holder such as torch::nn::Linear, or a module class.
template <class M,
          class Signature = typename detail::SignatureOf<typename detail::LayerOf<M>::type>::type>
class Hooked : public detail::HookedHolder<M, Signature> {
 public:
  using detail::HookedHolder<M, Signature>::HookedHolder;

  // For Embedding and EmbeddingBag.
  template <class... Options>
  static Hooked from_pretrained(const at::Tensor& embeddings, const Options&... options) {
    return Hooked(M::from_pretrained(embeddings, options...));
  }
};

}  // namespace tenter
