#include "cells/stepping.h"

#include <ATen/ops/stack.h>

#include <algorithm>

namespace tenter::detail {
namespace {

State rows_of(const State& state, const StepRows& rows) {
  std::vector<at::Tensor> tensors;
  std::vector<at::Tensor> constants;
  for (const at::Tensor& tensor : state) tensors.push_back(rows.of(tensor));
  for (const at::Tensor& tensor : state.constants()) constants.push_back(rows.of(tensor));
  return State(std::move(tensors)).with_constants(std::move(constants));
}

at::Tensor zero_batch_like(const at::Tensor& rows, int64_t batch) {
  std::vector<int64_t> sizes = rows.sizes().vec();
  sizes.at(0) = batch;
  return rows.new_zeros(sizes);
}

}  // namespace

at::Tensor StepRows::of(const at::Tensor& batch) const {
  if (!step_) return batch.narrow(0, 0, 0);
  return index_.defined() ? batch.index_select(0, index_) : batch;
}

at::Tensor StepRows::of_step(const at::Tensor& sequence) const {
  return step_ ? of(sequence.select(0, *step_)) : sequence.flatten(0, 1).narrow(0, 0, 0);
}

std::tuple<at::Tensor, State> step_through(
    const Sequence& sequence,
    absl::FunctionRef<Step(const at::Tensor&, const State&, const StepRows&)> step) {
  const at::Tensor lengths = sequence.lengths.defined() ? sequence.lengths.cpu() : at::Tensor();
  // Indexing each step instead would make backward quadratic in the length.
  const std::vector<at::Tensor> inputs = sequence.x.unbind();
  std::vector<at::Tensor> outputs(inputs.size());
  State state = sequence.state;
  at::Tensor some_output;
  for (int64_t i = 0; i < sequence.steps(); ++i) {
    const int64_t t = sequence.reverse ? sequence.steps() - 1 - i : i;
    at::Tensor index;
    if (lengths.defined()) {
      index = lengths.gt(t).nonzero().squeeze(1).to(sequence.x.device());
      if (index.numel() == 0) continue;
    }
    const StepRows rows(t, index);
    const Step next = step(rows.of(inputs[t]), rows_of(state, rows), rows);
    const auto merged = [&](const at::Tensor& others, const at::Tensor& own) {
      return others.to(own.scalar_type()).index_copy(0, index, own);
    };
    some_output = outputs[t] =
        index.defined() ? merged(zero_batch_like(next.output, sequence.batch()), next.output)
                        : next.output;
    for (size_t k = 0; k < state.size(); ++k) {
      state[k] = index.defined() ? merged(state[k], next.state[k]) : next.state[k];
    }
  }

  if (!some_output.defined()) {
    const StepRows none(std::nullopt, {});
    const at::Tensor empty = step(none.of_step(sequence.x), rows_of(state, none), none).output;
    // The sum is 0, and keeps the output in the autograd graph.
    some_output = zero_batch_like(empty, sequence.batch()) + empty.sum(0);
  } else if (lengths.defined()) {
    some_output = zero_batch_like(some_output, sequence.batch());
  }
  if (outputs.empty()) return {some_output.unsqueeze(0).narrow(0, 0, 0), state.with_constants({})};
  std::ranges::replace_if(outputs, [](const at::Tensor& y) { return !y.defined(); }, some_output);
  return {at::stack(outputs), state.with_constants({})};
}

}  // namespace tenter::detail
