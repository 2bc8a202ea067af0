// LibTorch's Transformer classes, built from tenter::nn layers, so that every part can be hooked.
//
//   tenter::nn::TransformerEncoder encoder(tenter::nn::TransformerEncoderLayer(64, 8), 6);
//   tenter::find(*encoder, "layers.2.linear1").register_forward_hook(hook);
//
// They have the stock options, arguments, members, keys, initial values and results. Each also
// takes a stock one that exists, and then shares its tensors. To change a part, write
// `layer->linear1 = layer->replace_module("linear1", other)`.
#pragma once

#include <tenter/attention.h>
#include <tenter/containers.h>
#include <tenter/export.h>

#include <optional>

namespace tenter {
namespace detail {
using EncoderSignature = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&);
using DecoderSignature = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                    const at::Tensor&, const at::Tensor&, const at::Tensor&);
using TransformerSignature = at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                        const at::Tensor&, const at::Tensor&, const at::Tensor&,
                                        const at::Tensor&, const at::Tensor&);

inline torch::nn::AnyValue no_mask() { return torch::nn::AnyValue(at::Tensor()); }
}  // namespace detail

namespace nn {

class TENTER_API TransformerEncoderLayerImpl : public Module<detail::EncoderSignature> {
 public:
  using Complete = detail::WithDefaults<TransformerEncoderLayerImpl, detail::EncoderSignature>;
  static constexpr size_t kRequiredArguments = 1;

  void reset_parameters();

  torch::nn::TransformerEncoderLayerOptions options;
  MultiheadAttention self_attn = nullptr;
  Linear linear1 = nullptr, linear2 = nullptr;
  LayerNorm norm1 = nullptr, norm2 = nullptr;
  Dropout dropout = nullptr, dropout1 = nullptr, dropout2 = nullptr;

 protected:
  TransformerEncoderLayerImpl(int64_t d_model, int64_t nhead);
  explicit TransformerEncoderLayerImpl(const torch::nn::TransformerEncoderLayerOptions& options);
  explicit TransformerEncoderLayerImpl(const torch::nn::TransformerEncoderLayer& stock);

  at::Tensor compute(const at::Tensor& src, const at::Tensor& src_mask = {},
                     const at::Tensor& src_key_padding_mask = {}) override;

  FORWARD_HAS_DEFAULT_ARGS({1, detail::no_mask()}, {2, detail::no_mask()})

 private:
  std::shared_ptr<Hookable> rebuild() const override;
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
};

using TransformerEncoderLayer =
    detail::Holder<TransformerEncoderLayerImpl, TransformerEncoderLayerImpl::Complete>;

class TENTER_API TransformerDecoderLayerImpl : public Module<detail::DecoderSignature> {
 public:
  using Complete = detail::WithDefaults<TransformerDecoderLayerImpl, detail::DecoderSignature>;
  static constexpr size_t kRequiredArguments = 2;

  void reset_parameters();

  torch::nn::TransformerDecoderLayerOptions options;
  MultiheadAttention self_attn = nullptr, multihead_attn = nullptr;
  Linear linear1 = nullptr, linear2 = nullptr;
  LayerNorm norm1 = nullptr, norm2 = nullptr, norm3 = nullptr;
  Dropout dropout = nullptr, dropout1 = nullptr, dropout2 = nullptr, dropout3 = nullptr;

 protected:
  TransformerDecoderLayerImpl(int64_t d_model, int64_t nhead);
  explicit TransformerDecoderLayerImpl(const torch::nn::TransformerDecoderLayerOptions& options);
  explicit TransformerDecoderLayerImpl(const torch::nn::TransformerDecoderLayer& stock);

  at::Tensor compute(const at::Tensor& tgt, const at::Tensor& memory,
                     const at::Tensor& tgt_mask = {}, const at::Tensor& memory_mask = {},
                     const at::Tensor& tgt_key_padding_mask = {},
                     const at::Tensor& memory_key_padding_mask = {}) override;

  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_mask()}, {3, detail::no_mask()}, {4, detail::no_mask()},
                           {5, detail::no_mask()})

 private:
  std::shared_ptr<Hookable> rebuild() const override;
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
};

using TransformerDecoderLayer =
    detail::Holder<TransformerDecoderLayerImpl, TransformerDecoderLayerImpl::Complete>;

}  // namespace nn

namespace detail {

// What an encoder and a decoder share: layers in a row, and a last norm.
template <class Signature, class Options>
class TENTER_API TransformerStack : public Module<Signature> {
 public:
  void reset_parameters();

  // Its prototype layer is empty if the stack was built from a tenter one.
  Options options;
  // A layer may be replaced by any module with the same arguments. Hooks on the list itself run
  // around all the layers.
  nn::ModuleList layers = nullptr;
  std::optional<nn::AnyLayer> norm;

 protected:
  TransformerStack(std::string name, Options options);

  template <class Stock>
  void take_parts_of(const Stock& stock);
  void repeat_layer(const nn::AnyLayer& layer, const std::optional<nn::AnyLayer>& last_norm);
  void clone_parts_of(const TransformerStack& source);
  template <class... Others>
  at::Tensor run(const at::Tensor& x, const Others&... others);

 private:
  void set_norm(const std::optional<nn::AnyLayer>& other);
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
};

extern template class TransformerStack<EncoderSignature, torch::nn::TransformerEncoderOptions>;
extern template class TransformerStack<DecoderSignature, torch::nn::TransformerDecoderOptions>;

// For rebuild(): a module that has its options, and no parts yet.
struct TENTER_API WithoutParts {};

}  // namespace detail

namespace nn {

class TENTER_API TransformerEncoderImpl
    : public detail::TransformerStack<detail::EncoderSignature,
                                      torch::nn::TransformerEncoderOptions> {
 public:
  using Complete = detail::WithDefaults<TransformerEncoderImpl, detail::EncoderSignature>;
  static constexpr size_t kRequiredArguments = 1;

 protected:
  // Each layer is a clone of `layer`, with its hooks. The norm is a clone too.
  TransformerEncoderImpl(const TransformerEncoderLayer& layer, int64_t num_layers,
                         const std::optional<AnyLayer>& norm = std::nullopt);
  TransformerEncoderImpl(const torch::nn::TransformerEncoderLayer& layer, int64_t num_layers);
  explicit TransformerEncoderImpl(const torch::nn::TransformerEncoderOptions& options);
  explicit TransformerEncoderImpl(const torch::nn::TransformerEncoder& stock);
  TransformerEncoderImpl(detail::WithoutParts /*tag*/,
                         torch::nn::TransformerEncoderOptions options);

  at::Tensor compute(const at::Tensor& src, const at::Tensor& src_mask = {},
                     const at::Tensor& src_key_padding_mask = {}) override;

  FORWARD_HAS_DEFAULT_ARGS({1, detail::no_mask()}, {2, detail::no_mask()})

 private:
  std::shared_ptr<Hookable> rebuild() const override;
};

using TransformerEncoder = detail::Holder<TransformerEncoderImpl, TransformerEncoderImpl::Complete>;

class TENTER_API TransformerDecoderImpl
    : public detail::TransformerStack<detail::DecoderSignature,
                                      torch::nn::TransformerDecoderOptions> {
 public:
  using Complete = detail::WithDefaults<TransformerDecoderImpl, detail::DecoderSignature>;
  static constexpr size_t kRequiredArguments = 2;

 protected:
  // Each layer is a clone of `layer`, with its hooks. The norm is a clone too.
  TransformerDecoderImpl(const TransformerDecoderLayer& layer, int64_t num_layers,
                         const std::optional<AnyLayer>& norm = std::nullopt);
  TransformerDecoderImpl(const torch::nn::TransformerDecoderLayer& layer, int64_t num_layers);
  explicit TransformerDecoderImpl(const torch::nn::TransformerDecoderOptions& options);
  explicit TransformerDecoderImpl(const torch::nn::TransformerDecoder& stock);
  TransformerDecoderImpl(detail::WithoutParts /*tag*/,
                         torch::nn::TransformerDecoderOptions options);

  at::Tensor compute(const at::Tensor& tgt, const at::Tensor& memory,
                     const at::Tensor& tgt_mask = {}, const at::Tensor& memory_mask = {},
                     const at::Tensor& tgt_key_padding_mask = {},
                     const at::Tensor& memory_key_padding_mask = {}) override;

  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_mask()}, {3, detail::no_mask()}, {4, detail::no_mask()},
                           {5, detail::no_mask()})

 private:
  std::shared_ptr<Hookable> rebuild() const override;
};

using TransformerDecoder = detail::Holder<TransformerDecoderImpl, TransformerDecoderImpl::Complete>;

class TENTER_API TransformerImpl : public Module<detail::TransformerSignature> {
 public:
  using Complete = detail::WithDefaults<TransformerImpl, detail::TransformerSignature>;
  static constexpr size_t kRequiredArguments = 2;

  void reset_parameters();
  static at::Tensor generate_square_subsequent_mask(int64_t size) {
    return torch::nn::TransformerImpl::generate_square_subsequent_mask(size);
  }

  torch::nn::TransformerOptions options;
  AnyLayer encoder, decoder;

 protected:
  explicit TransformerImpl(const torch::nn::TransformerOptions& options);
  explicit TransformerImpl(const torch::nn::Transformer& stock);
  TransformerImpl(torch::nn::TransformerOptions options, AnyLayer encoder, AnyLayer decoder);

  at::Tensor compute(const at::Tensor& src, const at::Tensor& tgt, const at::Tensor& src_mask = {},
                     const at::Tensor& tgt_mask = {}, const at::Tensor& memory_mask = {},
                     const at::Tensor& src_key_padding_mask = {},
                     const at::Tensor& tgt_key_padding_mask = {},
                     const at::Tensor& memory_key_padding_mask = {}) override;

  FORWARD_HAS_DEFAULT_ARGS({2, detail::no_mask()}, {3, detail::no_mask()}, {4, detail::no_mask()},
                           {5, detail::no_mask()}, {6, detail::no_mask()}, {7, detail::no_mask()})

 private:
  std::shared_ptr<Hookable> rebuild() const override;
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
};

using Transformer = detail::Holder<TransformerImpl, TransformerImpl::Complete>;

}  // namespace nn
}  // namespace tenter
