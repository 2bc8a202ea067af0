#include <tenter/transformer.h>
#include <torch/nn/init.h>

#include "module/nn/stock_twin.h"

namespace tenter::nn {

TransformerImpl::TransformerImpl(torch::nn::TransformerOptions options, AnyLayer encoder,
                                 AnyLayer decoder)
    : Module("torch::nn::TransformerImpl"),
      options(std::move(options)),
      encoder(std::move(encoder)),
      decoder(std::move(decoder)) {
  register_module("encoder", this->encoder.ptr());
  register_module("decoder", this->decoder.ptr());
}

TransformerImpl::TransformerImpl(const torch::nn::TransformerOptions& options)
    : TransformerImpl(torch::nn::Transformer(options)) {}

TransformerImpl::TransformerImpl(const torch::nn::Transformer& stock)
    : TransformerImpl(
          stock->options,
          detail::converted<TransformerEncoder, torch::nn::TransformerEncoder>(stock->encoder),
          detail::converted<TransformerDecoder, torch::nn::TransformerDecoder>(stock->decoder)) {
  detail::register_as_in(*this, *stock);
  replace_module("encoder", encoder.ptr());
  replace_module("decoder", decoder.ptr());
}

void TransformerImpl::reset_parameters() {
  for (const at::Tensor& parameter : parameters()) {
    if (parameter.dim() > 1) torch::nn::init::xavier_uniform_(parameter);
  }
}

at::Tensor TransformerImpl::compute(const at::Tensor& src, const at::Tensor& tgt,
                                    const at::Tensor& src_mask, const at::Tensor& tgt_mask,
                                    const at::Tensor& memory_mask,
                                    const at::Tensor& src_key_padding_mask,
                                    const at::Tensor& tgt_key_padding_mask,
                                    const at::Tensor& memory_key_padding_mask) {
  const auto fits = [&](const at::Tensor& x) {
    return x.dim() == 3 && x.size(1) == src.size(1) && x.size(2) == options.d_model();
  };
  TORCH_CHECK_VALUE(fits(src) && fits(tgt), "tenter: expected src and tgt to be [steps, batch, ",
                    options.d_model(), "] with one batch size, but got ", src.sizes(), " and ",
                    tgt.sizes(), ".");
  const at::Tensor memory = encoder.forward(src, src_mask, src_key_padding_mask);
  return decoder.forward(tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask,
                         memory_key_padding_mask);
}

std::shared_ptr<Hookable> TransformerImpl::rebuild() const {
  return std::make_shared<Complete>(options, encoder.clone(), decoder.clone());
}

void TransformerImpl::copy_settings_from(const Hookable& source,
                                         const std::optional<at::Device>& /*device*/) {
  detail::copy_options(*this, source);
}

}  // namespace tenter::nn
