// State-space models and linear attention.
#include "tests/support/model_parts.h"

namespace tenter::testing {
namespace linear_models {
namespace {

namespace F = torch::nn::functional;
using torch::Tensor;

// Gu and Dao, 2023, with the projections that make it selective.
ScanCase mamba(const ModelSizes& n, const at::TensorOptions& options) {
  constexpr int64_t kRank = 2;
  ModelParts parts(n, options);
  parts.inputs({{n.width}, {n.width}});
  parts.states({{n.width, n.inner}});
  auto x_proj = parts.linear(n.width, kRank + (2 * n.inner));
  auto dt_proj = parts.linear(kRank, n.width);
  const Tensor a_log = parts.weight({n.width, n.inner});
  const Tensor d = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor& u = x[0];
    const auto selected = x_proj(u).split_with_sizes({kRank, n.inner, n.inner}, -1);
    const Tensor dt = F::softplus(dt_proj(selected[0]));
    const Tensor da = torch::exp(torch::einsum("bd,dn->bdn", {dt, -a_log.exp()}));
    const Tensor db = torch::einsum("bd,bn->bdn", {dt, selected[1]});
    const Tensor h = state[0] * da + u.unsqueeze(-1) * db;
    const Tensor y = torch::einsum("bdn,bn->bd", {h, selected[2]}) + d * u;
    return {{h}, {y * F::silu(x[1])}};
  });
}

// The same paper's short causal convolution, on a window that the state holds.
ScanCase mamba_window(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width, n.inner}});
  const Tensor kernel = parts.weight({n.width, 1, n.inner});
  const Tensor bias = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor window = torch::roll(state[0], -1, -1);
    window.select(-1, -1).copy_(x[0]);
    return {{window}, {F::silu((window * kernel.squeeze(1)).sum(-1) + bias)}};
  });
}

// Dao and Gu, 2024: one decay for each head.
ScanCase mamba2(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.heads, head, n.inner}});
  auto in_proj = parts.linear(n.width, (2 * n.width) + (2 * n.inner) + n.heads);
  const Tensor a_log = parts.weight({n.heads});
  const Tensor dt_bias = parts.weight({n.heads});
  const Tensor d = parts.weight({n.heads});
  const Tensor gain = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto p =
        in_proj(x[0]).split_with_sizes({n.width, n.width, n.inner, n.inner, n.heads}, -1);
    const Tensor u = p[1].reshape({-1, n.heads, head});
    const Tensor dt = F::softplus(p[4] + dt_bias);
    const Tensor decay = torch::exp(dt * -a_log.exp());
    const Tensor h = state[0] * decay.view({-1, n.heads, 1, 1}) +
                     torch::einsum("bh,bn,bhp->bhpn", {dt, p[2], u});
    const Tensor y = torch::einsum("bhpn,bn->bhp", {h, p[3]}) + d.unsqueeze(-1) * u;
    return {{h}, {torch::rms_norm(y.flatten(1) * F::silu(p[0]), {n.width}, gain, 1e-5)}};
  });
}

// Beck et al., 2024, with the stabiliser m.
ScanCase mlstm(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.heads, n.inner}, {n.heads, n.inner}, {n.heads, head}, {n.heads}, {n.heads}});
  parts.states({{n.heads, n.inner, head}, {n.heads, n.inner, 1}, {n.heads, 1, 1}});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor q = x[0].unsqueeze(-1);
    const Tensor k = x[1].unsqueeze(-1) / std::sqrt(n.inner);
    const Tensor v = x[2].unsqueeze(-1);
    const Tensor log_input = x[3].view({-1, n.heads, 1, 1});
    const Tensor log_forget = F::logsigmoid(x[4]).view({-1, n.heads, 1, 1});
    const Tensor m = torch::max(log_forget + state[2], log_input);
    const Tensor forget = torch::exp(log_forget + state[2] - m);
    const Tensor input = torch::exp(log_input - m);
    const Tensor c = forget * state[0] + input * k.matmul(v.transpose(-1, -2));
    const Tensor normaliser = forget * state[1] + input * k;
    const Tensor bound = torch::maximum(q.mT().matmul(normaliser).abs(), torch::exp(-m));
    return {{c, normaliser, m}, {(q.mT().matmul(c) / (bound + 1e-6)).squeeze(2)}};
  });
}

// Yang et al., 2024.
ScanCase gated_linear_attention(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.heads, n.inner, head}});
  auto qk_proj = parts.linear(n.width, 2 * n.heads * n.inner);
  auto v_proj = parts.linear(n.width, n.width);
  auto gate_down = parts.linear(n.width, 2);
  auto gate_up = parts.linear(2, n.heads * n.inner);
  auto norm = parts.layer(torch::nn::LayerNorm(torch::nn::LayerNormOptions({head})));
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const int64_t batch = x[0].size(0);
    const auto qk = qk_proj(x[0]).view({batch, 2, n.heads, n.inner}).unbind(1);
    const Tensor v = v_proj(x[0]).view({batch, n.heads, head});
    const Tensor alpha =
        gate_up(gate_down(x[0])).sigmoid().pow(1.0 / 16).view({batch, n.heads, -1});
    const Tensor s = alpha.unsqueeze(-1) * state[0] + qk[1].unsqueeze(-1) * v.unsqueeze(-2);
    return {{s}, {norm(torch::einsum("bhk,bhkv->bhv", {qk[0], s})).reshape({batch, -1})}};
  });
}

// De et al., 2024, with block-diagonal gates.
ScanCase rg_lru(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t block = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}});
  const auto block_diagonal = [&] {
    return [=, w = parts.weight({n.heads, block, block}),
            b = parts.weight({n.heads, block})](const Tensor& x) {
      return (torch::einsum("...hi,hij->...hj", {x.unflatten(-1, {n.heads, block}), w}) + b)
          .flatten(-2);
    };
  };
  const auto input_gate = block_diagonal();
  const auto recurrence_gate = block_diagonal();
  const Tensor lambda = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor log_a = -8 * recurrence_gate(x[0]).sigmoid() * F::softplus(lambda);
    const Tensor h = log_a.exp() * state[0] +
                     torch::sqrt(1 - torch::exp(2 * log_a)) * (input_gate(x[0]).sigmoid() * x[0]);
    return {{h}, {h}};
  });
}

// Orvieto et al., 2023.
ScanCase lru(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.state(torch::view_as_complex(parts.normal({n.batch, n.inner, 2})));
  const Tensor nu_log = parts.weight({n.inner});
  const Tensor theta_log = parts.weight({n.inner});
  const Tensor b_real = parts.weight({n.inner, n.width});
  const Tensor b_imag = parts.weight({n.inner, n.width});
  const Tensor c = parts.captured(torch::view_as_complex(parts.normal({n.width, n.inner, 2})));
  const Tensor d = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor lambda = torch::exp(torch::complex(-nu_log.exp(), theta_log.exp()));
    const Tensor gamma = torch::sqrt(1 - lambda.abs().square());
    const Tensor b = torch::complex(b_real, b_imag) * gamma.unsqueeze(-1);
    const Tensor h = lambda * state[0] + x[0].to(b.scalar_type()).matmul(b.t());
    return {{h}, {torch::real(h.matmul(c.t())) + d * x[0]}};
  });
}

// Gu et al., 2022: complex modes for each channel.
ScanCase s4d(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.state(torch::view_as_complex(parts.normal({n.batch, n.width, n.inner, 2})));
  const Tensor log_dt = parts.weight({n.width, 1});
  const Tensor a_real = parts.weight({n.width, n.inner});
  const Tensor a_imag = parts.weight({n.width, n.inner});
  const Tensor c = parts.weight({n.width, n.inner, 2});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor a = torch::complex(-a_real.exp(), a_imag);
    const Tensor da = torch::exp(a * log_dt.exp());
    const Tensor h = da * state[0] + (da - 1) / a * x[0].unsqueeze(-1);
    return {{h}, {2 * torch::real(torch::einsum("hn,bhn->bh", {torch::view_as_complex(c), h}))}};
  });
}

// Yang et al., 2025.
ScanCase gated_delta_net(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.heads, n.inner}, {n.heads, n.inner}, {n.heads, head}, {n.heads}, {n.heads}});
  parts.states({{n.heads, head, n.inner}});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const auto unit = F::NormalizeFuncOptions().dim(-1);
    const Tensor q = F::normalize(F::silu(x[0]), unit).unsqueeze(-1);
    const Tensor k = F::normalize(F::silu(x[1]), unit).unsqueeze(-1);
    const Tensor alpha = x[3].sigmoid().unsqueeze(-1).unsqueeze(-1);
    const Tensor beta = x[4].sigmoid().unsqueeze(-1).unsqueeze(-1);
    const Tensor erase = torch::eye(n.inner, k.options()) - beta * k.matmul(k.mT());
    const Tensor s = state[0].matmul(alpha * erase) + beta * x[2].unsqueeze(-1).matmul(k.mT());
    return {{s}, {s.matmul(q).squeeze(-1)}};
  });
}

// Peng et al., 2024, with the token shift.
ScanCase rwkv6(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.heads, head, head}, {n.width}});
  auto project = parts.linear(n.width, 4 * n.width);
  auto norm = parts.layer(torch::nn::GroupNorm(n.heads, n.width));
  const Tensor mix = parts.weight({n.width});
  const Tensor bonus = parts.weight({n.heads, head, 1});
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto p = project(torch::lerp(x[0], state[1], mix)).chunk(4, -1);
    const Tensor r = p[0].view({-1, n.heads, 1, head});
    const Tensor kv = p[1].view({-1, n.heads, head, 1}).matmul(p[2].view({-1, n.heads, 1, head}));
    const Tensor w = torch::exp(-p[3].exp()).view({-1, n.heads, head, 1});
    return {{kv + w * state[0], x[0]}, {norm(r.matmul(bonus * kv + state[0]).flatten(1))}};
  });
}

// Peng et al., 2025, with the heads folded into the batch.
ScanCase rwkv7(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}, {n.width}, {n.width}, {n.width}, {n.width}});
  parts.states({{n.heads, head, head}});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const auto row = [&](const Tensor& value) { return value.reshape({-1, 1, head}); };
    const auto column = [&](const Tensor& value) { return value.reshape({-1, head, 1}); };
    const Tensor w = torch::exp(-0.6 * x[3].sigmoid());
    const Tensor removed = F::normalize(row(x[1]), F::NormalizeFuncOptions().dim(-1));
    const Tensor transition = torch::bmm(-removed.transpose(1, 2), removed * row(x[4].sigmoid()));
    const Tensor old = state[0].flatten(0, 1);
    const Tensor s = torch::baddbmm(old * row(w) + old.bmm(transition), column(x[2]), row(x[1]));
    return {{s.view_as(state[0])}, {s.bmm(column(x[0])).view({-1, n.width})}};
  });
}

// Qin et al., 2024. The lower bound of the gate is a running sum over the layers.
ScanCase hgrn2(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.inner, n.width}});
  auto gates = parts.linear(n.width, 2 * n.inner);
  const Tensor bounds = parts.weight({3, n.inner});
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor bound = bounds.softmax(0).cumsum(0)[1];
    const auto g = gates(x[0]).chunk(2, 1);
    const Tensor f = bound + (1 - bound) * g[0].sigmoid();
    const Tensor h =
        torch::diag_embed(f).bmm(state[0]) + torch::einsum("bk,bv->bkv", {1 - f, F::silu(x[0])});
    return {{h}, {g[1].sigmoid().unsqueeze(1).bmm(h).squeeze(1)}};
  });
}

// Sun et al., 2023, with a rotation by the position that the state counts.
ScanCase retention(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t keys = 2 * n.inner;
  ModelParts parts(n, options);
  parts.inputs({{n.heads, keys}, {n.heads, keys}, {n.heads, n.width}});
  parts.states({{n.heads, keys, n.width}});
  parts.state(parts.indices(9, {n.batch}));
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor frequencies = torch::pow(100, -torch::linspace(0, 1, n.inner, options));
    const Tensor angle = state[1].view({-1, 1, 1}) * frequencies.repeat_interleave(2);
    const auto rotate = [&](const Tensor& value) {
      const Tensor turned =
          torch::stack({-value.slice(-1, 1, keys, 2), value.slice(-1, 0, keys, 2)}, -1);
      return value * angle.cos() + turned.flatten(-2) * angle.sin();
    };
    const Tensor gamma = 1 - torch::exp2(-5 - torch::arange(n.heads, options));
    const Tensor s =
        gamma.view({-1, 1, 1}) * state[0] + rotate(x[1]).unsqueeze(-1) * x[2].unsqueeze(-2);
    return {{s, state[1] + 1}, {(rotate(x[0]).unsqueeze(-1) * s).sum(-2)}};
  });
}

// With diagonal covariances, and observations that may be missing.
ScanCase kalman_filter(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.input(parts.normal({n.steps, n.batch, n.width}) > -0.5);
  parts.states({{n.width}});
  parts.state(parts.normal({n.batch, n.width}).exp());
  const Tensor a = parts.weight({n.width});
  const Tensor log_q = parts.weight({n.width});
  const Tensor log_r = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor mean = a.tanh() * state[0];
    const Tensor variance = a.tanh().square() * state[1] + log_q.exp();
    const Tensor innovation = x[0] - mean;
    const Tensor spread = variance + log_r.exp();
    const Tensor gain = torch::where(x[1], variance / spread, 0);
    const Tensor log_likelihood = -0.5 * (spread.log() + innovation.square() / spread);
    return {{mean + gain * innovation, (1 - gain) * variance},
            {log_likelihood.masked_fill(~x[1], 0).sum(-1)}};
  });
}

constexpr auto kModels = std::to_array<Recurrence>({
    {"Mamba", mamba},
    {"MambaWindow", mamba_window},
    {"Mamba2", mamba2},
    {"MLSTM", mlstm},
    {"GatedLinearAttention", gated_linear_attention},
    {"RGLRU", rg_lru},
    {"LRU", lru},
    {"S4D", s4d},
    {"GatedDeltaNet", gated_delta_net},
    {"RWKV6", rwkv6},
    {"RWKV7", rwkv7},
    {"HGRN2", hgrn2},
    {"Retention", retention},
    {"KalmanFilter", kalman_filter},
});

}  // namespace
}  // namespace linear_models

std::span<const Recurrence> linear_recurrences() { return linear_models::kModels; }

}  // namespace tenter::testing
