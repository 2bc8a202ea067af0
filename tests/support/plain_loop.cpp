#include "tests/support/plain_loop.h"

#include <hwy/targets.h>
#include <torch/csrc/autograd/autograd.h>

#include <algorithm>

#include "cells/cpu/programs.h"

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

void expect_all_close(const Tensors& actual, const Tensors& expected, const char* what) {
  ASSERT_EQ(actual.size(), expected.size());
  for (size_t i = 0; i < actual.size(); ++i) {
    EXPECT_TRUE(is_close(actual[i], expected[i])) << what << " " << i;
  }
}

// The output, without its padding, and then the last state.
Tensors row_alone(Recurrent& rnn, const Tensor& x, const State& first, const SequenceOptions& extra,
                  int64_t row) {
  const auto of_row = [&](const auto& tensors) {
    Tensors rows;
    for (const Tensor& tensor : tensors) rows.push_back(tensor.narrow(0, row, 1));
    return rows;
  };
  const int64_t length = extra.lengths.defined() ? extra.lengths[row].item<int64_t>() : x.size(0);
  const auto starts_episode = [&](int64_t step) {
    return extra.resets.defined() && extra.resets[step][row].item<bool>();
  };
  std::vector<std::pair<int64_t, int64_t>> episodes;
  for (int64_t step = 0; step < length; ++step) {
    if (step == 0 || starts_episode(step)) episodes.emplace_back(step, step);
    ++episodes.back().second;
  }
  const bool reverse = rnn->options.reverse;
  if (reverse) std::ranges::reverse(episodes);

  Tensors outputs;
  State state(of_row(first));
  for (const auto& [begin, end] : episodes) {
    if (reverse ? end < length : starts_episode(begin)) {
      state = rnn->cell().zero_state(1, x.options());
    }
    const Tensor input = x.slice(0, begin, end).narrow(1, row, 1);
    Tensor y;
    std::tie(y, state) = plain_loop(rnn->cell(), reverse ? input.flip(0) : input,
                                    state.with_constants(of_row(extra.constants)));
    outputs.insert(reverse ? outputs.begin() : outputs.end(), reverse ? y.flip(0) : y);
  }
  return flat({outputs.empty() ? Tensor() : torch::cat(outputs), state});
}

}  // namespace

Result plain_loop(Cell& cell, const Tensor& x, State state) {
  Tensors outputs;
  for (const Tensor& input : x.unbind()) {
    Step step = cell.forward(input, state);
    outputs.push_back(step.output);
    state = step.state.with_constants(state.constants());
  }
  return {torch::stack(outputs), state};
}

State random_state(const Cell& cell, const Tensor& x) {
  Tensors tensors;
  for (const int64_t width : cell.state_widths()) {
    tensors.push_back(torch::randn({x.size(1), width}, x.options()));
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
  expect_all_close(actual, expected, "result");
  {
    const torch::NoGradGuard no_grad;
    expect_all_close(flat(rnn(x, state)), expected, "inference result");
  }

  Tensors seeds(expected.size());
  const std::vector<size_t>& in_loss = comparison.results_in_loss;
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (in_loss.empty() || std::ranges::count(in_loss, i) > 0) {
      seeds[i] = torch::randn_like(expected[i]);
    }
  }
  expect_all_close(gradients(actual, seeds, sources), gradients(expected, seeds, sources),
                   "gradient of {input, state..., parameters...}");
}

void expect_equals_rows_alone(Recurrent& rnn, const Tensor& x, const SequenceOptions& extra) {
  Tensors sources{x.clone()};
  for (int64_t row = 0; row < x.size(1) && extra.lengths.defined(); ++row) {
    sources[0].select(1, row).slice(0, extra.lengths[row].item<int64_t>()).fill_(NAN);
  }
  const State first = random_state(rnn->cell(), x);
  for (const Tensors& more :
       {Tensors(first.begin(), first.end()), extra.constants, rnn->parameters()}) {
    sources.insert(sources.end(), more.begin(), more.end());
  }
  for (const Tensor& source : sources) source.requires_grad_();

  const Tensors actual = flat(rnn(sources[0], first, extra));
  Tensors expected;
  for (const Tensor& result : actual) expected.push_back(torch::zeros_like(result));
  for (int64_t row = 0; row < x.size(1); ++row) {
    const Tensors alone = row_alone(rnn, sources[0], first, extra, row);
    if (alone[0].defined()) {
      expected[0].narrow(1, row, 1).slice(0, 0, alone[0].size(0)).copy_(alone[0]);
    }
    for (size_t i = 1; i < alone.size(); ++i) expected[i].narrow(0, row, 1).copy_(alone[i]);
  }
  expect_all_close(actual, expected, "result");
  Tensors seeds;
  for (const Tensor& result : actual) seeds.push_back(torch::randn_like(result));
  expect_all_close(gradients(actual, seeds, sources), gradients(expected, seeds, sources),
                   "gradient of {input, state..., constants..., parameters...}");
}

void for_each_instruction_set(const std::function<void()>& body) {
  std::string names;
  // A better instruction set has a lower bit.
  for (int64_t left = hwy::SupportedTargets(); left != 0; left &= left - 1) {
    SCOPED_TRACE(hwy::TargetName(left & -left));
    names += c10::str(names.empty() ? "" : ", ", hwy::TargetName(left & -left));
    hwy::SetSupportedTargetsForTest(left);
    body();
  }
  hwy::SetSupportedTargetsForTest(0);
  if (cpu::uses_machine_code()) {
    SCOPED_TRACE("the best instruction set, interpreted");
    cpu::allow_machine_code(false);
    body();
    cpu::allow_machine_code(true);
  }
  ::testing::Test::RecordProperty("instruction_sets", names);  // For the report of ./run gpu.
}

}  // namespace tenter::testing
