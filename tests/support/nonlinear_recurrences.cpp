// Gated cells, and cells that attend to a memory.
#include "tests/support/custom_functions.h"
#include "tests/support/model_parts.h"

namespace tenter::testing {
namespace nonlinear_models {
namespace {

namespace F = torch::nn::functional;
using torch::Tensor;

// Beck et al., 2024: each head has its own recurrent weights, whose gradient is clipped.
ScanCase slstm(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t head = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.heads, head}, {n.heads, head}, {n.heads, head}});
  parts.state(parts.normal({n.batch, n.heads, head}).exp());
  auto w = parts.linear(n.width, 4 * n.width);
  auto norm = parts.layer(torch::nn::GroupNorm(n.heads, n.width));
  const Tensor r = parts.weight({n.heads, 4, head, head});
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor recurrent =
        torch::einsum("bhi,hgoi->gbho", {ClampedGradient::apply(state[0], 0.5), r});
    const auto g = (w(x[0]).view({-1, 4, n.heads, head}).transpose(0, 1) + recurrent).unbind(0);
    const Tensor log_forget = state[2] + F::logsigmoid(g[1]);
    const Tensor m = torch::maximum(log_forget, g[0]);
    const Tensor input = torch::exp(g[0] - m);
    const Tensor forget = torch::exp(log_forget - m);
    const Tensor c = forget * state[1] + input * g[2].tanh();
    const Tensor normaliser = forget * state[3] + input;
    const Tensor h = g[3].sigmoid() * c / normaliser;
    return {{h, c, m, normaliser}, {norm(h.flatten(1))}};
  });
}

// Bahdanau et al., 2015, with teacher forcing, over sources of different lengths.
ScanCase attention_decoder(const ModelSizes& n, const at::TensorOptions& options) {
  constexpr int64_t kWords = 11;
  ModelParts parts(n, options);
  parts.input(parts.indices(kWords, {n.steps, n.batch}));
  parts.states({{n.width}});
  const Tensor memory = parts.captured(parts.normal({n.batch, n.inner, n.width}));
  const Tensor padded =
      torch::arange(n.inner, options.device()) > parts.indices(n.inner, {n.batch, 1});
  auto embedding = parts.layer(torch::nn::Embedding(kWords, n.width));
  auto query = parts.linear(n.width, n.width);
  auto key = parts.linear(n.width, n.width);
  auto score = parts.linear(n.width, 1);
  auto gru =
      parts.layer(torch::nn::GRU(torch::nn::GRUOptions(2 * n.width, n.width).batch_first(true)));
  auto out = parts.linear(n.width, kWords);
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor scores = score(torch::tanh(query(state[0].unsqueeze(1)) + key(memory))).squeeze(2);
    const Tensor weights = scores.masked_fill(padded, -INFINITY).softmax(-1);
    const Tensor context = torch::bmm(weights.unsqueeze(1), memory);
    const auto [y, h] =
        gru(torch::cat({embedding(x[0].unsqueeze(1)), context}, 2), state[0].unsqueeze(0));
    return {{h.squeeze(0)}, {out(y.squeeze(1)).log_softmax(-1), weights}};
  });
}

// Shen et al., 2019.
ScanCase on_lstm(const ModelSizes& n, const at::TensorOptions& options) {
  const int64_t chunk = n.width / n.heads;
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}, {n.heads, chunk}});
  auto gates = parts.linear(2 * n.width, (2 * n.heads) + (4 * n.width));
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto cumax = [](const Tensor& logits) {
      return logits.softmax(-1).cumsum(-1).unsqueeze(2);
    };
    const Tensor all = gates(torch::cat({x[0], state[0]}, 1));
    const Tensor master_forget = cumax(all.slice(1, 0, n.heads));
    const Tensor master_input = 1 - cumax(all.slice(1, n.heads, 2 * n.heads));
    const auto g = all.slice(1, 2 * n.heads).view({-1, 4 * n.heads, chunk}).chunk(4, 1);
    const Tensor overlap = master_forget * master_input;
    const Tensor c = (g[0].sigmoid() * overlap + master_forget - overlap) * state[1] +
                     (g[1].sigmoid() * overlap + master_input - overlap) * g[2].tanh();
    const Tensor h = (g[3].sigmoid() * c.tanh()).view({-1, n.width});
    return {{h, c}, {h, 1 - master_forget.sum({1, 2}) / n.heads}};
  });
}

// Graves et al., 2014: addressing by content and by location, then erase, add and read.
ScanCase neural_turing_machine(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.inner, n.width}, {n.width}});
  parts.state(parts.normal({n.batch, n.inner}).softmax(1));
  auto controller = parts.linear(2 * n.width, (3 * n.width) + 6);
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto p = controller(torch::cat({x[0], state[1]}, 1))
                       .split_with_sizes({n.width, 1, 1, 3, 1, n.width, n.width}, 1);
    const Tensor similarity = torch::cosine_similarity(state[0] + 1e-3, p[0].unsqueeze(1), -1);
    const Tensor by_content = (F::softplus(p[1]) * similarity).softmax(1);
    const Tensor gated = torch::lerp(state[2], by_content, p[2].sigmoid());
    const Tensor neighbours = torch::stack({gated.roll(-1, 1), gated, gated.roll(1, 1)}, 2);
    const Tensor shifted = neighbours.bmm(p[3].softmax(1).unsqueeze(2)).squeeze(2);
    const Tensor sharp = shifted.pow(1 + F::softplus(p[4]));
    const Tensor w = sharp / sharp.sum(1, true);
    const Tensor memory = state[0] * (1 - w.unsqueeze(-1).matmul(p[5].sigmoid().unsqueeze(1))) +
                          w.unsqueeze(-1).matmul(p[6].tanh().unsqueeze(1));
    const Tensor read = w.unsqueeze(1).matmul(memory).squeeze(1);
    return {{memory, read, w}, {read}};
  });
}

// Ba et al., 2016, with two rounds of the inner loop.
ScanCase fast_weights(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}, {n.width, n.width}});
  auto slow = parts.linear(2 * n.width, n.width);
  auto norm = parts.layer(torch::nn::LayerNorm(torch::nn::LayerNormOptions({n.width})));
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor a = 0.9 * state[1] + 0.5 * state[0].unsqueeze(2).bmm(state[0].unsqueeze(1));
    const Tensor boundary = slow(torch::cat({x[0], state[0]}, 1));
    Tensor h = boundary.tanh();
    for (int round = 0; round < 2; ++round) {
      h = norm(boundary + a.bmm(h.unsqueeze(2)).squeeze(2)).tanh();
    }
    return {{h, a}, {h}};
  });
}

// Goyal et al., 2021: the mechanism that attends most to the input runs, and then reads the others.
ScanCase independent_mechanisms(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.heads, n.width}});
  auto key = parts.linear(n.width, n.inner);
  const auto grouped = [&](int64_t out) {
    return [w = parts.weight({n.heads, n.width, out}),
            b = parts.weight({n.heads, out})](const Tensor& x) {
      return torch::bmm(x.permute({1, 0, 2}), w).permute({1, 0, 2}) + b;
    };
  };
  const auto query = grouped(n.inner);
  const auto update = grouped(n.width);
  const auto communicate = grouped(3 * n.width);
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor with_null = torch::stack({x[0], torch::zeros_like(x[0])}, 1);
    const Tensor attention = query(state[0]).matmul(key(with_null).transpose(1, 2)).softmax(-1);
    const Tensor active =
        F::one_hot(attention.select(2, 0).argmax(1), n.heads).unsqueeze(2).to(x[0].scalar_type());
    const Tensor h = torch::tanh(update(state[0]) + attention.matmul(with_null));
    const auto qkv = communicate(h).chunk(3, -1);
    const Tensor read =
        (qkv[0].matmul(qkv[1].mT()) / std::sqrt(n.width)).softmax(-1).matmul(qkv[2]);
    const Tensor next = active * (h + read) + (1 - active) * state[0];
    return {{next}, {next.flatten(1)}};
  });
}

// Rusch and Mishra, 2021.
ScanCase cornn(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}, {n.width}});
  auto force = parts.linear(3 * n.width, n.width);
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor pull = force(torch::cat({x[0], state[1], state[0]}, 1)).tanh();
    const Tensor z = state[1] + 0.05 * (pull - 2.7 * state[0] - 4.7 * state[1]);
    const Tensor y = state[0] + 0.05 * z;
    return {{y, z}, {y}};
  });
}

// Krause et al., 2017, around the stock cell.
ScanCase multiplicative_lstm(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}, {n.width}});
  auto mx = parts.linear(n.width, n.width);
  auto mh = parts.linear(n.width, n.width);
  auto lstm = parts.layer(torch::nn::LSTMCell(n.width, n.width));
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto [h, c] = lstm(x[0], std::tuple(mx(x[0]) * mh(state[0]), state[1]));
    return {{h, c}, {h}};
  });
}

// Sutskever et al., 2011: the input chooses the transition matrix.
ScanCase tensor_rnn(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.inner}});
  parts.states({{n.width}});
  auto transition = parts.layer(torch::nn::Bilinear(n.inner, n.width, n.width));
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const Tensor h = transition(x[0], state[0]).tanh();
    return {{h}, {h}};
  });
}

constexpr auto kModels = std::to_array<Recurrence>({
    {"SLSTM", slstm},
    {"AttentionDecoder", attention_decoder},
    {"OrderedNeurons", on_lstm},
    {"NeuralTuringMachine", neural_turing_machine},
    {"FastWeights", fast_weights},
    {"IndependentMechanisms", independent_mechanisms},
    {"CoRNN", cornn},
    {"MultiplicativeLSTM", multiplicative_lstm},
    {"TensorRNN", tensor_rnn},
});

}  // namespace
}  // namespace nonlinear_models

std::span<const Recurrence> nonlinear_recurrences() { return nonlinear_models::kModels; }

}  // namespace tenter::testing
