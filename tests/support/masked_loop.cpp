// The reference for random cases, and how close to it they have to come.
#include <torch/torch.h>

#include "tests/support/random_cell.h"

namespace tenter::testing {
namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;
using Runner =
    std::function<Result(const Tensor& x, const State& state, const SequenceOptions& extra)>;

// The cells have parameters of the batch's height, so their rows cannot run alone. Their padding
// has to hold ordinary numbers here.
Result masked_loop(Cell& cell, const Tensor& x, State state, const SequenceOptions& extra,
                   bool reverse) {
  const int64_t steps = x.size(0);
  const auto runs = [&](int64_t step) {
    return extra.lengths.defined() ? extra.lengths.gt(step).unsqueeze(1)
                                   : torch::ones({1, 1}, x.options().dtype(torch::kBool));
  };
  Tensors outputs(steps);
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t step = reverse ? steps - 1 - i : i;
    const int64_t start = reverse ? step + 1 : step;
    State seen = state.with_constants(extra.constants);
    for (size_t k = 0; k < seen.size() && extra.resets.defined() && start < steps; ++k) {
      seen[k] = seen[k] * ~(extra.resets[start].unsqueeze(1) & runs(start));
    }
    const Step next = cell.forward(x[step], seen);
    outputs[step] = next.output * runs(step);
    for (size_t k = 0; k < state.size(); ++k)
      state[k] = torch::where(runs(step), next.state[k], state[k]);
  }
  return {torch::stack(outputs), state};
}

class Trial {
 public:
  explicit Trial(const RandomCase& drawn) : drawn_(drawn), arguments_{drawn.x} {
    const State first = random_state(*drawn.cell, drawn.x);
    arguments_.insert(arguments_.end(), first.begin(), first.end());
    arguments_.insert(arguments_.end(), drawn.extra.constants.begin(), drawn.extra.constants.end());
  }

  // The results, and the gradients of the arguments and the parameters, in float64.
  Tensors run(const Runner& runner, torch::Dtype dtype, double nudge, bool nan_in_padding) {
    Tensors sources;
    for (const Tensor& argument : arguments_) {
      sources.push_back((argument * (1 + (nudge * torch::randn_like(argument)))).to(dtype));
    }
    const auto states = static_cast<ptrdiff_t>(drawn_.cell->state_widths().size());
    SequenceOptions extra = drawn_.extra;
    extra.constants.assign(sources.begin() + 1 + states, sources.end());
    if (nan_in_padding && extra.lengths.defined()) {
      const Tensor steps = torch::arange(drawn_.x.size(0), extra.lengths.options());
      sources[0].masked_fill_(steps.unsqueeze(1).ge(extra.lengths).unsqueeze(2), NAN);
      for (const Tensor& constant : extra.constants)
        constant.masked_fill_(extra.lengths.eq(0).unsqueeze(1), NAN);
    }
    for (const Tensor& source : sources) source.requires_grad_();
    const auto [y, last] = runner(
        sources[0], State(Tensors(sources.begin() + 1, sources.begin() + 1 + states)), extra);
    Tensors all{y};
    all.insert(all.end(), last.begin(), last.end());
    if (torch::GradMode::is_enabled()) add_gradients(all, sources);
    for (Tensor& tensor : all) tensor = tensor.detach().to(torch::kDouble);
    return all;
  }

 private:
  void add_gradients(Tensors& results, Tensors sources) {
    for (const Tensor& parameter : drawn_.cell->parameters()) {
      if (parameter.requires_grad()) sources.push_back(parameter);
    }
    Tensor loss = sources[0].narrow(0, 0, 0).sum();
    for (size_t i = 0; i < results.size(); ++i) {
      if (i == seeds_.size()) seeds_.push_back(torch::randn_like(results[i], torch::kFloat));
      if (drawn_.results_in_loss.empty() || std::ranges::count(drawn_.results_in_loss, i) > 0) {
        loss = loss + (results[i] * seeds_[i]).sum();
      }
    }
    const Tensors found =
        torch::autograd::grad({loss}, sources, {}, false, false, /*allow_unused=*/true);
    for (size_t i = 0; i < found.size(); ++i) {
      results.push_back(found[i].defined() ? found[i] : torch::zeros_like(sources[i]));
    }
  }

  const RandomCase& drawn_;
  Tensors arguments_;
  Tensors seeds_;
};

double largest(const Tensor& tensor) { return tensor.abs().max().item<double>(); }

}  // namespace

void expect_equals_masked_loop(const RandomCase& drawn, RecurrentOptions options) {
  constexpr double kMultiple = 8;
  constexpr double kEpsilon = std::numeric_limits<float>::epsilon();
  options.reverse = drawn.reverse;
  Recurrent rnn(drawn.cell, options);
  const Runner ours = [&](const auto&... arguments) { return rnn(arguments...); };
  const Runner loop = [&](const auto&... arguments) {
    return masked_loop(*drawn.cell, arguments..., drawn.reverse);
  };
  const torch::Dtype dtype = drawn.x.scalar_type();
  Trial trial(drawn);
  const Tensors actual = trial.run(ours, dtype, 0, true);
  Tensors inferred;
  {
    const torch::NoGradGuard no_grad;
    inferred = trial.run(ours, dtype, 0, true);
  }
  // One run of the loop may be lucky, so it also gets arguments that differ in their last bit.
  std::vector<Tensors> in_float;
  for (int i = 0; i < 4 && dtype == torch::kFloat; ++i) {
    in_float.push_back(trial.run(loop, dtype, i == 0 ? 0 : kEpsilon, false));
  }
  rnn->to(torch::kDouble);
  const Tensors exact = trial.run(loop, torch::kDouble, 0, false);
  rnn->to(dtype);

  // A tensor that cancels to zero is left with the rounding of the others.
  double overall = 1;
  for (const Tensor& tensor : exact) overall = std::max(overall, largest(tensor));
  for (size_t i = 0; i < exact.size(); ++i) {
    double allowed = dtype == torch::kFloat ? kMultiple * kEpsilon * largest(exact[i])
                                            : (1e-10 * largest(exact[i])) + (1e-13 * overall);
    for (const Tensors& run : in_float)
      allowed = std::max(allowed, kMultiple * largest(run[i] - exact[i]));
    EXPECT_LE(largest(actual[i] - exact[i]), allowed)
        << "number " << i << " of {results..., gradients...}";
    if (i < inferred.size()) {
      EXPECT_LE(largest(inferred[i] - exact[i]), allowed) << "inference result " << i;
    }
  }
}

}  // namespace tenter::testing
