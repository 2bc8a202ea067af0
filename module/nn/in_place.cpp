#include "module/nn/in_place.h"

#include <torch/nn/modules/activation.h>

#include <array>

namespace tenter::detail {
namespace {

struct Activation {
  const std::type_info* type;
  InPlaceForm form;
};

template <class Layer, class Form>
Activation activation(Form /*stateless*/) {
  return {&typeid(Layer), [](const torch::nn::Module& layer, at::Tensor& x) {
            Form()(static_cast<const Layer&>(layer), x);
          }};
}

}  // namespace

InPlaceForm in_place_form(const torch::nn::Module& stock_layer) {
  namespace stock = torch::nn;
  using at::Tensor;
  static const std::array activations{
      activation<stock::ReLUImpl>([](auto&, Tensor& x) { x.relu_(); }),
      activation<stock::ReLU6Impl>([](auto&, Tensor& x) { at::relu6_(x); }),
      activation<stock::SELUImpl>([](auto&, Tensor& x) { at::selu_(x); }),
      activation<stock::SiLUImpl>([](auto&, Tensor& x) { at::silu_(x); }),
      activation<stock::MishImpl>([](auto&, Tensor& x) { at::mish_(x); }),
      activation<stock::SigmoidImpl>([](auto&, Tensor& x) { x.sigmoid_(); }),
      activation<stock::TanhImpl>([](auto&, Tensor& x) { x.tanh_(); }),
      activation<stock::ELUImpl>([](auto& m, Tensor& x) { at::elu_(x, m.options.alpha()); }),
      activation<stock::CELUImpl>([](auto& m, Tensor& x) { at::celu_(x, m.options.alpha()); }),
      activation<stock::GELUImpl>(
          [](auto& m, Tensor& x) { at::gelu_(x, m.options.approximate()); }),
      activation<stock::LeakyReLUImpl>(
          [](auto& m, Tensor& x) { at::leaky_relu_(x, m.options.negative_slope()); }),
      activation<stock::HardtanhImpl>(
          [](auto& m, Tensor& x) { at::hardtanh_(x, m.options.min_val(), m.options.max_val()); }),
      activation<stock::ThresholdImpl>(
          [](auto& m, Tensor& x) { at::threshold_(x, m.options.threshold(), m.options.value()); })};
  for (const Activation& known : activations) {
    if (*known.type == typeid(stock_layer)) return known.form;
  }
  return nullptr;
}

bool may_overwrite(const at::Tensor& x) {
  if (!x.defined() || x.use_count() != 1 || !x.has_storage() || x.is_nested()) return false;
  // Storage that cannot be resized is on loan, as from from_blob().
  return x.storage().use_count() == 1 && x.storage().resizable() &&
         x.is_non_overlapping_and_dense() && x.is_floating_point() && !x.requires_grad() &&
         (!x.is_inference() || c10::InferenceMode::is_enabled());
}

}  // namespace tenter::detail
