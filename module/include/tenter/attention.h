// LibTorch's MultiheadAttention, with parts that can be hooked.
//
//   tenter::nn::MultiheadAttention attention(64, 8);
//   attention->attn_weights->register_forward_hook([](tenter::Call& call) {
//     call.outputs[0] = call.outputs[0].index_fill(1, torch::tensor({3}), 0);  // drops head 3
//   });
//
// It has the stock options, arguments, members, keys, initial values and results. It also takes a
// stock one that exists, and then shares its tensors.
#pragma once

#include <tenter/detail/with_defaults.h>
#include <tenter/export.h>
#include <tenter/hook_point.h>
#include <tenter/stock_layers.h>

#include <array>
#include <tuple>

namespace tenter {
namespace detail {
using AttentionSignature = std::tuple<at::Tensor, at::Tensor>(const at::Tensor&, const at::Tensor&,
                                                              const at::Tensor&, const at::Tensor&,
                                                              bool, const at::Tensor&, bool);
}  // namespace detail

namespace nn {

class TENTER_API MultiheadAttentionImpl : public Module<detail::AttentionSignature> {
 public:
  using Complete = detail::WithDefaults<MultiheadAttentionImpl, detail::AttentionSignature>;
  static constexpr size_t kRequiredArguments = 3;

  void _reset_parameters();  // The stock name.

  torch::nn::MultiheadAttentionOptions options;
  at::Tensor in_proj_weight, q_proj_weight, k_proj_weight,
      v_proj_weight;  // The first, or the rest.
  at::Tensor in_proj_bias, bias_k, bias_v;
  int64_t head_dim = 0;
  // Its input is the heads side by side, [targets, batch, heads * head_dim].
  Linear out_proj = nullptr;
  // [batch, heads, targets, sources], after the softmax and before dropout.
  HookPoint attn_weights = nullptr;

 protected:
  MultiheadAttentionImpl(int64_t embed_dim, int64_t num_heads);
  explicit MultiheadAttentionImpl(const torch::nn::MultiheadAttentionOptions& options);
  explicit MultiheadAttentionImpl(const torch::nn::MultiheadAttention& stock);

  std::tuple<at::Tensor, at::Tensor> compute(const at::Tensor& query, const at::Tensor& key,
                                             const at::Tensor& value,
                                             const at::Tensor& key_padding_mask = {},
                                             bool need_weights = true,
                                             const at::Tensor& attn_mask = {},
                                             bool average_attn_weights = true) override;

  FORWARD_HAS_DEFAULT_ARGS({3, torch::nn::AnyValue(at::Tensor())}, {4, torch::nn::AnyValue(true)},
                           {5, torch::nn::AnyValue(at::Tensor())}, {6, torch::nn::AnyValue(true)})

 private:
  std::array<at::Tensor, 3> project(const at::Tensor& query, const at::Tensor& key,
                                    const at::Tensor& value) const;
  std::shared_ptr<Hookable> rebuild() const override;
  at::Tensor* parameter_member(const std::string& name) override;
  void copy_settings_from(const Hookable& source, const std::optional<at::Device>& device) override;
};

using MultiheadAttention = detail::Holder<MultiheadAttentionImpl, MultiheadAttentionImpl::Complete>;

}  // namespace nn
}  // namespace tenter
