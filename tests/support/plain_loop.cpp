#include "tests/support/plain_loop.h"

#include <hwy/targets.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

namespace tenter::testing {
namespace {

using torch::Tensor;
using Tensors = std::vector<Tensor>;

Tensors flat(const Result& result) {
  Tensors tensors{std::get<0>(result)};
  tensors.insert(tensors.end(), std::get<1>(result).begin(), std::get<1>(result).end());
  return tensors;
}

Tensors gradients(const Tensors& results, const Tensors& seeds, const Tensors& sources) {
  Tensors roots;
  Tensors used_seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!seeds[i].defined() || !results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    used_seeds.push_back(seeds[i]);
  }
  Tensors found(sources.size());
  if (!roots.empty()) {
    found = torch::autograd::grad(roots, sources, used_seeds, false, false, /*allow_unused=*/true);
  }
  for (size_t i = 0; i < found.size(); ++i) {
    if (!found[i].defined()) found[i] = torch::zeros_like(sources[i]);
  }
  return found;
}

void expect_all_close(const Tensors& actual, const Tensors& expected, const char* what,
                      double scale) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i], scale)) << what << " " << i;
  }
}

}  // namespace

Result plain_loop(Cell& cell, const Tensor& x, State state) {
  Tensors outputs;
  for (const Tensor& input : x.unbind()) {
    Step step = cell.forward(input, state);
    outputs.push_back(step.output);
    state = step.state;
  }
  return {torch::stack(outputs), state};
}

State random_state(const Cell& cell, const Tensor& x) {
  Tensors tensors;
  for (const int64_t width : cell.state_widths()) {
    tensors.push_back(torch::randn({x.size(1), width}, x.scalar_type()));
  }
  return State(tensors);
}

::testing::AssertionResult is_close(const Tensor& actual, const Tensor& expected, double scale) {
  if (actual.sizes() != expected.sizes() || actual.dtype() != expected.dtype()) {
    return ::testing::AssertionFailure() << actual.toString() << actual.sizes() << " instead of "
                                         << expected.toString() << expected.sizes();
  }
  if (expected.numel() == 0) return ::testing::AssertionSuccess();
  const torch::NoGradGuard no_grad;
  scale = std::max(scale, expected.nan_to_num(0, 0, 0).abs().max().item<double>());
  const double tolerance = (expected.scalar_type() == torch::kDouble ? 1e-10 : 1e-4) * scale;
  const Tensor wrong = ~torch::isclose(actual, expected, 0, tolerance, /*equal_nan=*/true);
  if (!wrong.any().item<bool>()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << wrong.sum().item() << " of " << wrong.numel() << " values differ by over " << tolerance
         << "; the first is " << actual.masked_select(wrong)[0].item<double>() << " instead of "
         << expected.masked_select(wrong)[0].item<double>();
}

void expect_equals_plain_loop(Recurrent& rnn, const Tensor& x, const State& state,
                              const Comparison& comparison) {
  Tensors sources{x.detach().requires_grad_()};
  for (const Tensor& tensor : state) sources.push_back(tensor.detach().requires_grad_());
  const State first(Tensors(sources.begin() + 1, sources.end()));
  for (const Tensor& parameter : rnn->parameters()) {
    if (parameter.requires_grad()) sources.push_back(parameter);
  }

  const Tensors expected = flat(plain_loop(rnn->cell(), sources[0], first));
  const Tensors actual = flat(rnn(sources[0], first));
  expect_all_close(actual, expected, "result", comparison.scale);
  {
    const torch::NoGradGuard no_grad;
    expect_all_close(flat(rnn(x, state)), expected, "inference result", comparison.scale);
  }

  Tensors seeds(expected.size());
  const std::vector<size_t>& in_loss = comparison.results_in_loss;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (in_loss.empty() || std::ranges::count(in_loss, i) > 0)
      seeds[i] = torch::randn_like(expected[i]);
  }
  expect_all_close(gradients(actual, seeds, sources), gradients(expected, seeds, sources),
                   "gradient of {input, state..., parameters...}", comparison.scale);
}

void for_each_instruction_set(const std::function<void()>& body) {
  // A better instruction set has a lower bit.
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    SCOPED_TRACE(hwy::TargetName(left & -left));
    hwy::SetSupportedTargetsForTest(left);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace tenter::testing
