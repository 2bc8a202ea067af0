#include <absl/container/flat_hash_map.h>
#include <tenter/state_dict.h>
#include <tenter/transformer.h>

#include "module/nn/stock_twin.h"

namespace tenter {
namespace detail {
namespace {

template <class Options>
struct LayersOf;

template <>
struct LayersOf<torch::nn::TransformerEncoderOptions> {
  using Stock = torch::nn::TransformerEncoderLayer;
  using Twin = nn::TransformerEncoderLayer;
};

template <>
struct LayersOf<torch::nn::TransformerDecoderOptions> {
  using Stock = torch::nn::TransformerDecoderLayer;
  using Twin = nn::TransformerDecoderLayer;
};

std::optional<nn::AnyLayer> converted_norm(const torch::nn::AnyModule& norm) {
  if (norm.is_empty()) return std::nullopt;
  return converted<nn::LayerNorm, torch::nn::LayerNorm>(norm);
}

std::optional<nn::AnyLayer> cloned_norm(const std::optional<nn::AnyLayer>& norm) {
  return norm ? std::optional(norm->clone()) : std::nullopt;
}

}  // namespace

template <class Signature, class Options>
TransformerStack<Signature, Options>::TransformerStack(std::string name, Options options)
    : Module<Signature>(std::move(name)),
      options(std::move(options)),
      layers(this->register_module("layers", nn::ModuleList())) {}

template <class Signature, class Options>
template <class Stock>
void TransformerStack<Signature, Options>::take_parts_of(const Stock& stock) {
  using StockLayer = typename LayersOf<Options>::Stock;
  register_as_in(*this, stock);
  this->replace_module("layers", layers);
  layers->train(stock.layers->is_training());
  absl::flat_hash_map<const torch::nn::Module*, size_t> first_places;
  for (const auto& layer : *stock.layers) {
    const auto typed = std::dynamic_pointer_cast<typename StockLayer::Impl>(layer);
    TORCH_CHECK_TYPE(typed, "tenter: expected only stock layers in ", stock.name(),
                     ", but it has a ", layer->name(), ". Put that in after the conversion.");
    const size_t first = first_places.emplace(layer.get(), layers->size()).first->second;
    layers->push_back(first < layers->size()
                          ? (*layers)[first]
                          : nn::AnyLayer(typename LayersOf<Options>::Twin(StockLayer(typed))));
  }
  set_norm(converted_norm(stock.norm));
}

template <class Signature, class Options>
void TransformerStack<Signature, Options>::repeat_layer(
    const nn::AnyLayer& layer, const std::optional<nn::AnyLayer>& last_norm) {
  for (int64_t i = 0; i < options.num_layers(); ++i) layers->push_back(layer.clone());
  if (!last_norm) return;
  options.norm(last_norm->any_module());
  set_norm(converted_norm(options.norm().clone()));
}

template <class Signature, class Options>
void TransformerStack<Signature, Options>::clone_parts_of(const TransformerStack& source) {
  // Twice, as LibTorch does: see stock_twin.h.
  for (int round = 0; round < 2; ++round) {
    set_clone(*this, "layers", layers, source.layers);
    set_norm(cloned_norm(source.norm));
  }
}

template <class Signature, class Options>
void TransformerStack<Signature, Options>::set_norm(const std::optional<nn::AnyLayer>& other) {
  const bool is_registered = StockMembers::children(*this).contains("norm");
  if (other) {
    is_registered ? this->replace_module("norm", other->ptr())
                  : this->register_module("norm", other->ptr());
  } else if (is_registered) {
    this->unregister_module("norm");
  }
  norm = other;
}

template <class Signature, class Options>
void TransformerStack<Signature, Options>::reset_parameters() {
  using Layer = typename LayersOf<Options>::Twin::Impl;
  for (size_t i = 0; i < layers->size(); ++i) layers->template at<Layer>(i).reset_parameters();
  const auto fresh = converted_norm(options.norm().clone());
  if (!norm || !fresh || (*norm)->name() != (*fresh)->name()) return set_norm(fresh);
  // The one that is there keeps its hooks, and its place in an optimizer.
  load_state_dict(**norm, state_dict(**fresh), /*strict=*/false);
}

template <class Signature, class Options>
template <class... Others>
at::Tensor TransformerStack<Signature, Options>::run(const at::Tensor& x, const Others&... others) {
  const auto all_layers = [this](const at::Tensor& input, const Others&... rest) {
    at::Tensor y = input;
    for (const nn::AnyLayer& layer : *layers) y = layer.forward(y, rest...);
    return y;
  };
  const auto y = dispatch<at::Tensor>(*layers, all_layers, x, others...);
  return norm ? (*norm)(y) : y;
}

template <class Signature, class Options>
void TransformerStack<Signature, Options>::copy_settings_from(
    const Hookable& source, const std::optional<at::Device>& /*device*/) {
  copy_options(*this, source);
}

template class TransformerStack<EncoderSignature, torch::nn::TransformerEncoderOptions>;
template class TransformerStack<DecoderSignature, torch::nn::TransformerDecoderOptions>;

}  // namespace detail

namespace nn {

TransformerEncoderImpl::TransformerEncoderImpl(detail::WithoutParts /*tag*/,
                                               torch::nn::TransformerEncoderOptions options)
    : TransformerStack("torch::nn::TransformerEncoderImpl", std::move(options)) {}

TransformerEncoderImpl::TransformerEncoderImpl(const TransformerEncoderLayer& layer,
                                               int64_t num_layers,
                                               const std::optional<AnyLayer>& norm)
    : TransformerEncoderImpl(detail::WithoutParts(),
                             {torch::nn::TransformerEncoderLayer(nullptr), num_layers}) {
  repeat_layer(layer, norm);
}

TransformerEncoderImpl::TransformerEncoderImpl(const torch::nn::TransformerEncoderLayer& layer,
                                               int64_t num_layers)
    : TransformerEncoderImpl(torch::nn::TransformerEncoder(layer, num_layers)) {}

TransformerEncoderImpl::TransformerEncoderImpl(const torch::nn::TransformerEncoderOptions& options)
    : TransformerEncoderImpl(torch::nn::TransformerEncoder(options)) {}

TransformerEncoderImpl::TransformerEncoderImpl(const torch::nn::TransformerEncoder& stock)
    : TransformerEncoderImpl(detail::WithoutParts(), stock->options) {
  take_parts_of(*stock);
}

at::Tensor TransformerEncoderImpl::compute(const at::Tensor& src, const at::Tensor& src_mask,
                                           const at::Tensor& src_key_padding_mask) {
  return run(src, src_mask, src_key_padding_mask);
}

std::shared_ptr<Hookable> TransformerEncoderImpl::rebuild() const {
  const auto copy = std::make_shared<Complete>(detail::WithoutParts(), options);
  copy->clone_parts_of(*this);
  return copy;
}

TransformerDecoderImpl::TransformerDecoderImpl(detail::WithoutParts /*tag*/,
                                               torch::nn::TransformerDecoderOptions options)
    : TransformerStack("torch::nn::TransformerDecoderImpl", std::move(options)) {}

TransformerDecoderImpl::TransformerDecoderImpl(const TransformerDecoderLayer& layer,
                                               int64_t num_layers,
                                               const std::optional<AnyLayer>& norm)
    : TransformerDecoderImpl(detail::WithoutParts(),
                             {torch::nn::TransformerDecoderLayer(nullptr), num_layers}) {
  repeat_layer(layer, norm);
}

TransformerDecoderImpl::TransformerDecoderImpl(const torch::nn::TransformerDecoderLayer& layer,
                                               int64_t num_layers)
    : TransformerDecoderImpl(torch::nn::TransformerDecoder(layer, num_layers)) {}

TransformerDecoderImpl::TransformerDecoderImpl(const torch::nn::TransformerDecoderOptions& options)
    : TransformerDecoderImpl(torch::nn::TransformerDecoder(options)) {}

TransformerDecoderImpl::TransformerDecoderImpl(const torch::nn::TransformerDecoder& stock)
    : TransformerDecoderImpl(detail::WithoutParts(), stock->options) {
  take_parts_of(*stock);
}

at::Tensor TransformerDecoderImpl::compute(const at::Tensor& tgt, const at::Tensor& memory,
                                           const at::Tensor& tgt_mask,
                                           const at::Tensor& memory_mask,
                                           const at::Tensor& tgt_key_padding_mask,
                                           const at::Tensor& memory_key_padding_mask) {
  return run(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
}

std::shared_ptr<Hookable> TransformerDecoderImpl::rebuild() const {
  const auto copy = std::make_shared<Complete>(detail::WithoutParts(), options);
  copy->clone_parts_of(*this);
  return copy;
}

}  // namespace nn
}  // namespace tenter
