#include <tenter/transformer.h>

#include "module/nn/stock_twin.h"

namespace tenter::nn {
namespace {

// Calls `visit(name, ours, theirs)` for each part. `other` is a stock layer or a tenter one.
void pair_parts(auto& layer, const auto& other, const auto& visit) {
#define TENTER_PART(name) \
  if constexpr (requires { layer.name; }) visit(#name, layer.name, other.name)
  TENTER_PART(self_attn);
  TENTER_PART(multihead_attn);
  TENTER_PART(linear1);
  TENTER_PART(linear2);
  TENTER_PART(norm1);
  TENTER_PART(norm2);
  TENTER_PART(norm3);
  TENTER_PART(dropout);
  TENTER_PART(dropout1);
  TENTER_PART(dropout2);
  TENTER_PART(dropout3);
#undef TENTER_PART
}

void convert_parts(auto& layer, const auto& stock) {
  detail::register_as_in(layer, stock);
  pair_parts(layer, stock, [&]<class Part>(const char* name, Part& member, const auto& part) {
    detail::set_part(layer, name, member, Part(part));
  });
}

template <class Layer>
std::shared_ptr<Hookable> with_cloned_parts(const Layer& source) {
  const std::shared_ptr<Layer> copy = std::make_shared<typename Layer::Complete>(source.options);
  pair_parts(*copy, source, [&](const char* name, auto& member, const auto& part) {
    detail::set_clone(*copy, name, member, part);
  });
  return copy;
}

void reset_parts(auto& layer) {
  pair_parts(layer, layer, [](const char* /*name*/, auto& part, const auto& /*same*/) {
    if constexpr (requires { part->_reset_parameters(); }) {
      part->_reset_parameters();
    } else if constexpr (requires { part->reset_parameters(); }) {
      part->reset_parameters();
    }
  });
}

at::Tensor attend(MultiheadAttention& attention, const at::Tensor& x, const at::Tensor& memory,
                  const at::Tensor& mask, const at::Tensor& padding) {
  return std::get<0>(attention(x, memory, memory, padding, /*need_weights=*/false, mask,
                               /*average_attn_weights=*/true));
}

at::Tensor activate(const torch::nn::activation_t& activation, const at::Tensor& x) {
  if (std::holds_alternative<torch::enumtype::kReLU>(activation)) return x.relu();
  if (std::holds_alternative<torch::enumtype::kGELU>(activation)) return at::gelu(x);
  return std::get<std::function<at::Tensor(const at::Tensor&)>>(activation)(x);
}

at::Tensor feed_forward(auto& layer, const at::Tensor& x) {
  return layer.linear2(layer.dropout(activate(layer.options.activation(), layer.linear1(x))));
}

}  // namespace

TransformerEncoderLayerImpl::TransformerEncoderLayerImpl(int64_t d_model, int64_t nhead)
    : TransformerEncoderLayerImpl(torch::nn::TransformerEncoderLayerOptions(d_model, nhead)) {}

TransformerEncoderLayerImpl::TransformerEncoderLayerImpl(
    const torch::nn::TransformerEncoderLayerOptions& options)
    : TransformerEncoderLayerImpl(torch::nn::TransformerEncoderLayer(options)) {}

TransformerEncoderLayerImpl::TransformerEncoderLayerImpl(
    const torch::nn::TransformerEncoderLayer& stock)
    : Module(stock->name()), options(stock->options) {
  convert_parts(*this, *stock);
}

void TransformerEncoderLayerImpl::reset_parameters() { reset_parts(*this); }

at::Tensor TransformerEncoderLayerImpl::compute(const at::Tensor& src, const at::Tensor& src_mask,
                                                const at::Tensor& src_key_padding_mask) {
  const at::Tensor x =
      norm1(src + dropout1(attend(self_attn, src, src, src_mask, src_key_padding_mask)));
  return norm2(x + dropout2(feed_forward(*this, x)));
}

std::shared_ptr<Hookable> TransformerEncoderLayerImpl::rebuild() const {
  return with_cloned_parts(*this);
}

void TransformerEncoderLayerImpl::copy_settings_from(const Hookable& source,
                                                     const std::optional<at::Device>& /*device*/) {
  detail::copy_options(*this, source);
}

TransformerDecoderLayerImpl::TransformerDecoderLayerImpl(int64_t d_model, int64_t nhead)
    : TransformerDecoderLayerImpl(torch::nn::TransformerDecoderLayerOptions(d_model, nhead)) {}

TransformerDecoderLayerImpl::TransformerDecoderLayerImpl(
    const torch::nn::TransformerDecoderLayerOptions& options)
    : TransformerDecoderLayerImpl(torch::nn::TransformerDecoderLayer(options)) {}

TransformerDecoderLayerImpl::TransformerDecoderLayerImpl(
    const torch::nn::TransformerDecoderLayer& stock)
    : Module(stock->name()), options(stock->options) {
  convert_parts(*this, *stock);
}

void TransformerDecoderLayerImpl::reset_parameters() { reset_parts(*this); }

at::Tensor TransformerDecoderLayerImpl::compute(const at::Tensor& tgt, const at::Tensor& memory,
                                                const at::Tensor& tgt_mask,
                                                const at::Tensor& memory_mask,
                                                const at::Tensor& tgt_key_padding_mask,
                                                const at::Tensor& memory_key_padding_mask) {
  at::Tensor x = norm1(tgt + dropout1(attend(self_attn, tgt, tgt, tgt_mask, tgt_key_padding_mask)));
  x = norm2(x + dropout2(attend(multihead_attn, x, memory, memory_mask, memory_key_padding_mask)));
  return norm3(x + dropout3(feed_forward(*this, x)));
}

std::shared_ptr<Hookable> TransformerDecoderLayerImpl::rebuild() const {
  return with_cloned_parts(*this);
}

void TransformerDecoderLayerImpl::copy_settings_from(const Hookable& source,
                                                     const std::optional<at::Device>& /*device*/) {
  detail::copy_options(*this, source);
}

}  // namespace tenter::nn
