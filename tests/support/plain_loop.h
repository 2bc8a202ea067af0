// Compares a Recurrent with a plain loop over its cell.
#pragma once

#include <gtest/gtest.h>
#include <tenter/tenter.h>

#include <functional>
#include <vector>

namespace tenter::testing {

using Result = RecurrentImpl::Result;

Result plain_loop(Cell& cell, const torch::Tensor& x, State state);

State random_state(const Cell& cell, const torch::Tensor& x);

// Equal to 1e-10 in float64 and 1e-4 in float32, relative to the largest expected value or to
// `scale`, with NaN and infinities in the same places.
::testing::AssertionResult is_close(const torch::Tensor& actual, const torch::Tensor& expected,
                                    double scale = 0);

struct Comparison {
  // The results that the loss uses: the output is number 0. Empty means all.
  std::vector<size_t> results_in_loss;
};

// Checks the results with and without grad mode, and every gradient.
void expect_equals_plain_loop(Recurrent& rnn, const torch::Tensor& x, const State& state,
                              const Comparison& comparison = {});

// The same against a plain loop over each episode of each row on its own. Puts NaN in the padding.
void expect_equals_rows_alone(Recurrent& rnn, const torch::Tensor& x, const SequenceOptions& extra);

// As expect_equals_plain_loop, failing unless every call is fused. Converts the cell to the dtype
// of `x`.
template <class AnyCell>
void expect_fused_equals_plain_loop(const std::shared_ptr<AnyCell>& cell, const torch::Tensor& x,
                                    const State& state = {}, const Comparison& comparison = {}) {
  Recurrent rnn(cell, {.fusion = Fusion::kRequired});
  rnn->to(x.scalar_type());
  const Plan plan = rnn->explain(x, state);
  ASSERT_TRUE(plan.fused) << plan;
  expect_equals_plain_loop(rnn, x, state.empty() ? random_state(*cell, x) : state, comparison);
}

// Calls `body` once for each instruction set that this machine has. If the best one runs machine
// code, it is also called with that turned off.
void for_each_instruction_set(const std::function<void()>& body);

}  // namespace tenter::testing
