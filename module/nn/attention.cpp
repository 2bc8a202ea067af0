#include <ATen/ExpandUtils.h>
#include <tenter/attention.h>
#include <torch/nn/init.h>

#include <algorithm>
#include <cmath>
#include <limits>

#include "module/nn/stock_twin.h"

namespace tenter::nn {
namespace {

void check_sequences(const torch::nn::MultiheadAttentionOptions& options, const at::Tensor& query,
                     const at::Tensor& key, const at::Tensor& value) {
  const auto check = [](const char* name, const at::Tensor& x, int64_t width) {
    TORCH_CHECK_VALUE(x.defined() && x.dim() == 3 && x.size(2) == width,
                      "tenter: expected attention's ", name, " to be [steps, batch, ", width,
                      "], but got ", x.defined() ? c10::str(x.sizes()) : "no tensor", ".");
  };
  check("query", query, options.embed_dim());
  check("key", key, options.kdim());
  check("value", value, options.vdim());
  TORCH_CHECK_VALUE(
      key.size(1) == query.size(1) && value.size(1) == key.size(1) && value.size(0) == key.size(0),
      "tenter: expected attention's query, key and value to have one batch size, and the last two "
      "one length, but got ",
      query.sizes(), ", ", key.sizes(), " and ", value.sizes(),
      ". Steps come first, then the batch.");
}

void check_masks(const at::Tensor& attn_mask, const at::Tensor& key_padding_mask, int64_t batch,
                 int64_t targets, int64_t sources) {
  if (attn_mask.defined()) {
    TORCH_CHECK_VALUE(at::is_expandable_to(attn_mask.sizes(), {targets, sources}),
                      "tenter: expected an attention mask of [targets, sources] = [", targets, ", ",
                      sources, "], but got ", attn_mask.sizes(), ".");
    if (attn_mask.scalar_type() == at::kBool) {
      TORCH_WARN_ONCE(
          "tenter: as in LibTorch, a bool attention mask adds 1 to some scores and hides nothing. "
          "Pass a float mask that is -infinity where attention is forbidden, and 0 elsewhere.");
    }
  }
  TORCH_CHECK_VALUE(
      !key_padding_mask.defined() || (key_padding_mask.scalar_type() == at::kBool &&
                                      key_padding_mask.sizes().equals({batch, sources})),
      "tenter: expected a key padding mask of Bool [batch, sources] = [", batch, ", ", sources,
      "] that is true at padding, but got ", key_padding_mask.scalar_type(), " ",
      key_padding_mask.sizes(), ".");
}

// Keys that the layer adds itself are never masked.
at::Tensor with_added_keys(const at::Tensor& mask, int64_t sources, int64_t added) {
  if (added == 0) return mask;
  const at::Tensor rows = at::atleast_2d(mask);
  return at::constant_pad_nd(rows.expand({rows.size(0), sources}), {0, added});
}

}  // namespace

MultiheadAttentionImpl::MultiheadAttentionImpl(int64_t embed_dim, int64_t num_heads)
    : MultiheadAttentionImpl(torch::nn::MultiheadAttentionOptions(embed_dim, num_heads)) {}

MultiheadAttentionImpl::MultiheadAttentionImpl(const torch::nn::MultiheadAttentionOptions& options)
    : MultiheadAttentionImpl(torch::nn::MultiheadAttention(options)) {}

MultiheadAttentionImpl::MultiheadAttentionImpl(const torch::nn::MultiheadAttention& stock)
    : Module(stock->name()),
      options(stock->options),
      in_proj_weight(stock->in_proj_weight),
      q_proj_weight(stock->q_proj_weight),
      k_proj_weight(stock->k_proj_weight),
      v_proj_weight(stock->v_proj_weight),
      in_proj_bias(stock->in_proj_bias),
      bias_k(stock->bias_k),
      bias_v(stock->bias_v),
      head_dim(stock->head_dim) {
  detail::register_as_in(*this, *stock);
  detail::set_part(*this, "out_proj", out_proj, Linear(stock->out_proj));
  attn_weights = register_module("attn_weights", HookPoint(detail::NotInStockTwin()));
  attn_weights->train(is_training());
}

void MultiheadAttentionImpl::_reset_parameters() {
  namespace init = torch::nn::init;
  for (const at::Tensor& weight : {in_proj_weight, q_proj_weight, k_proj_weight, v_proj_weight}) {
    if (weight.defined()) init::xavier_uniform_(weight);
  }
  for (const at::Tensor& bias : {in_proj_bias, out_proj->bias}) {
    if (bias.defined()) init::zeros_(bias);
  }
  for (const at::Tensor& added : {bias_k, bias_v}) {
    if (added.defined()) init::xavier_normal_(added);
  }
}

// Inputs that are one tensor share a product. Equal values are not enough for that, since the
// gradient would then go to only one of them.
std::array<at::Tensor, 3> MultiheadAttentionImpl::project(const at::Tensor& query,
                                                          const at::Tensor& key,
                                                          const at::Tensor& value) const {
  const std::array inputs{&query, &key, &value};
  const std::array own_weights{&q_proj_weight, &k_proj_weight, &v_proj_weight};
  const bool is_packed = in_proj_weight.defined();
  const int64_t width = options.embed_dim();
  std::array<at::Tensor, 3> projected;
  for (int64_t first = 0, count = 1; first < 3; first += count) {
    const auto is_first = [&](const at::Tensor* input) { return input->is_same(*inputs[first]); };
    count =
        is_packed && std::all_of(inputs.begin() + first, inputs.end(), is_first) ? 3 - first : 1;
    const auto rows = [&](const at::Tensor& all) {
      return all.defined() && count < 3 ? all.narrow(0, first * width, count * width) : all;
    };
    const at::Tensor product = torch::nn::functional::linear(
        *inputs[first], is_packed ? rows(in_proj_weight) : *own_weights[first], rows(in_proj_bias));
    if (count == 1) {
      projected[first] = product;
    } else {
      std::ranges::move(product.chunk(count, -1), projected.begin() + first);
    }
  }
  return projected;
}

std::tuple<at::Tensor, at::Tensor> MultiheadAttentionImpl::compute(
    const at::Tensor& query, const at::Tensor& key, const at::Tensor& value,
    const at::Tensor& key_padding_mask, bool need_weights, const at::Tensor& attn_mask,
    bool average_attn_weights) {
  check_sequences(options, query, key, value);
  const int64_t targets = query.size(0);
  const int64_t batch = query.size(1);
  const int64_t given = key.size(0);
  const int64_t heads = options.num_heads();
  check_masks(attn_mask, key_padding_mask, batch, targets, given);

  // From [steps, batch, width] to [batch * heads, steps, head_dim].
  const auto by_head = [&](const at::Tensor& x) {
    return x.contiguous().view({x.size(0), batch * heads, head_dim}).transpose(0, 1);
  };
  const auto with_added_steps = [&](const at::Tensor& x, const at::Tensor& learned) {
    const at::Tensor all =
        by_head(learned.defined() ? at::cat({x, learned.expand({1, batch, -1})}) : x);
    return options.add_zero_attn() ? at::constant_pad_nd(all, {0, 0, 0, 1}) : all;
  };
  const auto [q, k, v] = project(query, key, value);
  const at::Tensor keys = with_added_steps(k, bias_k);
  const int64_t sources = keys.size(1);
  const std::array<int64_t, 4> shape{batch, heads, targets, sources};

  at::Tensor scores = at::bmm(by_head(q * (1 / std::sqrt(head_dim))), keys.transpose(1, 2));
  if (attn_mask.defined()) scores.add_(with_added_keys(attn_mask, given, sources - given));
  scores = scores.view(shape);
  if (key_padding_mask.defined()) {
    const at::Tensor padding = with_added_keys(key_padding_mask, given, sources - given);
    scores = scores.masked_fill(padding.reshape({batch, 1, 1, sources}),
                                -std::numeric_limits<double>::infinity());
  }
  at::Tensor weights = attn_weights(scores.softmax(-1));
  TORCH_CHECK_VALUE(weights.sizes().equals(shape),
                    "tenter: expected a hook on attn_weights to leave [batch, heads, targets, "
                    "sources] = ",
                    at::IntArrayRef(shape), ", but it left ", weights.sizes(),
                    ". Use expand() to repeat one pattern.");
  weights = at::dropout(weights.contiguous(), options.dropout(), is_training());

  const at::Tensor mixed = at::bmm(weights.flatten(0, 1), with_added_steps(v, bias_v));
  const at::Tensor y =
      out_proj(mixed.transpose(0, 1).contiguous().view({targets, batch, options.embed_dim()}));
  if (!need_weights) return {y, at::Tensor()};
  return {y, average_attn_weights ? weights.sum(1) / heads : weights};
}

std::shared_ptr<Hookable> MultiheadAttentionImpl::rebuild() const {
  const auto copy = std::make_shared<Complete>(options);
  detail::set_clone(*copy, "out_proj", copy->out_proj, out_proj);
  return copy;
}

at::Tensor* MultiheadAttentionImpl::parameter_member(const std::string& name) {
  for (const auto& [key, member] : {std::pair{"in_proj_weight", &in_proj_weight},
                                    {"q_proj_weight", &q_proj_weight},
                                    {"k_proj_weight", &k_proj_weight},
                                    {"v_proj_weight", &v_proj_weight},
                                    {"in_proj_bias", &in_proj_bias},
                                    {"bias_k", &bias_k},
                                    {"bias_v", &bias_v}}) {
    if (name == key) return member;
  }
  return nullptr;
}

void MultiheadAttentionImpl::copy_settings_from(const Hookable& source,
                                                const std::optional<at::Device>& /*device*/) {
  detail::copy_options(*this, source);
  head_dim = options.embed_dim() / options.num_heads();
}

}  // namespace tenter::nn
