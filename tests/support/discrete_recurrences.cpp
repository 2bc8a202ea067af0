// Recurrences with spikes, tokens, tags or draws.
#include "tests/support/custom_functions.h"
#include "tests/support/model_parts.h"

namespace tenter::testing {
namespace discrete_models {
namespace {

namespace F = torch::nn::functional;
using torch::Tensor;

// Neftci et al., 2019.
ScanCase leaky_integrate_and_fire(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}});
  const Tensor beta = parts.weight({n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor v = beta.sigmoid() * state[0] + x[0];
    const Tensor spike = SurrogateSpike::apply(v - 1);
    return {{v * (1 - spike)}, {spike}};
  });
}

// Bellec et al., 2020: recurrent spikes, a threshold that adapts, and a refractory count.
ScanCase adaptive_spiking(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.width}});
  parts.states({{n.width}, {n.width}, {n.width}});
  parts.state(parts.indices(2, {n.batch, n.width}));
  const Tensor w = parts.weight({n.width, n.width});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor quantised = RoundStraightThrough::apply(8 * w) / 8;
    const Tensor adaptation = 0.95 * state[1] + state[2];
    const Tensor v = 0.9 * state[0] + x[0] + F::linear(state[2], quantised) - state[2].detach();
    const Tensor z = SurrogateSpike::apply(v - 0.5 - 0.2 * adaptation).masked_fill(state[3] > 0, 0);
    const Tensor refractory = (state[3] + 3 * z.to(torch::kLong) - 1).clamp(0, 2);
    return {{v, adaptation, z, refractory}, {z}};
  });
}

// No input: each token is the likeliest after the last, until the one that ends the row.
ScanCase greedy_generation(const ModelSizes& n, const at::TensorOptions& options) {
  constexpr int64_t kWords = 13;
  constexpr int64_t kEnd = 1;
  ModelParts parts(n, options);
  parts.state(parts.indices(kWords, {n.batch}));
  parts.states({{n.width}, {n.width}});
  parts.state(torch::zeros({n.batch}, options.dtype(torch::kBool)));
  auto embedding = parts.layer(torch::nn::Embedding(kWords, n.width));
  auto lstm = parts.layer(torch::nn::LSTM(n.width, n.width));
  return parts.with([=](const Tensors& state, const Tensors& /*x*/) mutable -> Scanned {
    const auto [y, next] = lstm(embedding(state[0]).unsqueeze(0),
                                std::tuple(state[1].unsqueeze(0), state[2].unsqueeze(0)));
    const Tensor log_p = F::linear(y[0], embedding->weight).log_softmax(-1);
    const Tensor token = log_p.argmax(-1).masked_fill(state[3], 0);
    return {{token, std::get<0>(next)[0], std::get<1>(next)[0], state[3] | (token == kEnd)},
            {token, log_p.gather(1, token.unsqueeze(1)).squeeze(1)}};
  });
}

// Lafferty et al., 2001: the partition function, and the score of the given tags.
ScanCase crf_forward(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.inner}});
  parts.input(parts.indices(n.inner, {n.steps, n.batch}));
  parts.states({{n.inner}, {}});
  parts.state(parts.indices(n.inner, {n.batch}));
  const Tensor transitions = parts.weight({n.inner, n.inner});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor alpha = (state[0].unsqueeze(2) + transitions + x[0].unsqueeze(1)).logsumexp(1);
    const Tensor score = state[1] + transitions.index({state[2], x[1]}) +
                         x[0].gather(1, x[1].unsqueeze(1)).squeeze(1);
    return {{alpha, score, x[1]}, {}};
  });
}

ScanCase viterbi(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.inputs({{n.inner}});
  parts.states({{n.inner}});
  const Tensor transitions = parts.weight({n.inner, n.inner});
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const auto [best, previous] = (state[0].unsqueeze(2) + transitions).max(1);
    return {{best + x[0]}, {previous}};
  });
}

// Follows the pointers of viterbi() back. It has integers alone.
ScanCase viterbi_backtrace(const ModelSizes& n, const at::TensorOptions& options) {
  ModelParts parts(n, options);
  parts.input(parts.indices(n.inner, {n.steps, n.batch, n.inner}));
  parts.state(parts.indices(n.inner, {n.batch}));
  ScanCase backtrace = parts.with([](const Tensors& state, const Tensors& x) -> Scanned {
    return {{x[0].gather(1, state[0].unsqueeze(1)).squeeze(1)}, {state[0]}};
  });
  backtrace.options.reverse = true;
  return backtrace;
}

// Graves et al., 2006: the forward variables of one labelling for each row.
ScanCase ctc_forward(const ModelSizes& n, const at::TensorOptions& options) {
  constexpr double kImpossible = -1e3;
  ModelParts parts(n, options);
  parts.inputs({{n.inner}});
  parts.states({{n.width}});
  const Tensor labels = parts.indices(n.inner, {n.batch, n.width});
  const Tensor may_skip = labels != labels.roll(2, 1);
  return parts.with([=](const Tensors& state, const Tensors& x) -> Scanned {
    const Tensor padded = F::pad(state[0], F::PadFuncOptions({2, 0}).value(kImpossible));
    const Tensor skipped = torch::where(may_skip, padded.slice(1, 0, -2), kImpossible);
    const Tensor reached = torch::stack({state[0], padded.slice(1, 1, -1), skipped}).logsumexp(0);
    return {{reached + x[0].log_softmax(1).gather(1, labels)}, {}};
  });
}

constexpr auto kModels = std::to_array<Recurrence>({
    {"LeakyIntegrateAndFire", leaky_integrate_and_fire},
    {"AdaptiveSpiking", adaptive_spiking},
    {"GreedyGeneration", greedy_generation},
    {"CrfForward", crf_forward},
    {"Viterbi", viterbi},
    {"ViterbiBacktrace", viterbi_backtrace},
    {"CtcForward", ctc_forward},
});

}  // namespace
}  // namespace discrete_models

std::span<const Recurrence> discrete_recurrences() { return discrete_models::kModels; }

// Hafner et al., 2021 and 2023.
ScanCase dreamer_with_draws(const ModelSizes& sizes, const at::TensorOptions& options,
                            const at::Tensor& draws) {
  const int64_t classes = sizes.inner;
  const int64_t latent = sizes.heads * classes;
  ModelParts parts(sizes, options);
  parts.inputs({{2}, {sizes.width}});  // The action, and the embedded observation.
  parts.states({{sizes.width}, {sizes.heads, classes}});
  auto embed = parts.linear(latent + 2, sizes.width);
  auto norm = parts.layer(torch::nn::LayerNorm(torch::nn::LayerNormOptions({sizes.width})));
  auto gru = parts.layer(torch::nn::GRUCell(sizes.width, sizes.width));
  auto prior = parts.linear(sizes.width, latent);
  auto posterior = parts.linear(2 * sizes.width, latent);
  if (draws.defined()) parts.input(draws);
  return parts.with([=](const Tensors& state, const Tensors& x) mutable -> Scanned {
    const auto probabilities = [&](const at::Tensor& logits) {
      return 0.99 * logits.view({-1, sizes.heads, classes}).softmax(-1) + 0.01 / classes;
    };
    const at::Tensor h =
        gru(torch::silu(norm(embed(torch::cat({state[1].flatten(1), x[0]}, -1)))), state[0]);
    const at::Tensor p = probabilities(posterior(torch::cat({h, x[1]}, -1)));
    const at::Tensor drawn =
        x.size() > 2 ? x[2] : p.view({-1, classes}).multinomial(1, true).view({-1, sizes.heads});
    const at::Tensor z = torch::one_hot(drawn, classes).to(p.scalar_type()) + p - p.detach();
    return {{h, z}, {torch::cat({h, z.flatten(1)}, -1), probabilities(prior(h)), p, drawn}};
  });
}

ScanCase dreamer(const ModelSizes& sizes, const at::TensorOptions& options) {
  return dreamer_with_draws(sizes, options, {});
}

}  // namespace tenter::testing
