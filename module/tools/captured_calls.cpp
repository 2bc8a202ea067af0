#include "module/tools/captured_calls.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/stack.h>
#include <ATen/ops/tensor.h>
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <span>

namespace tenter::detail {
namespace {

int64_t steps_that_ran(const SequenceShape& sequence) {
  const at::Tensor& lengths = sequence.lengths;
  return lengths.defined() && lengths.numel() > 0 ? lengths.max().item<int64_t>() : sequence.steps;
}

CapturedCall call_at(const CaptureRecord& fused, int64_t step) {
  const auto select = [&](std::vector<at::Tensor> tensors) {
    for (at::Tensor& tensor : tensors) {
      if (tensor.defined()) tensor = tensor[step];
    }
    return tensors;
  };
  const auto& [inputs, outputs, grad_outputs] = fused.tensors;
  std::vector<at::Tensor> gradients = select(grad_outputs);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (gradients[i].defined() && !fused.gradient_is_present[i][step]) gradients[i].reset();
  }
  if (std::ranges::none_of(gradients, &at::Tensor::defined)) gradients.clear();
  return {select(inputs), select(outputs), std::move(gradients)};
}

at::Tensor first_of(const std::vector<at::Tensor>& tensors) {
  return tensors.empty() ? at::Tensor() : tensors[0];
}

// `keep` has the first axes of `steps`.
at::Tensor zero_unless(const at::Tensor& keep, const at::Tensor& steps) {
  at::DimVector sizes(keep.sizes());
  sizes.resize(steps.dim(), 1);
  return steps.masked_fill(keep.logical_not().to(steps.device()).view(sizes), 0);
}

at::Tensor fused_gradients(const CaptureRecord& fused) {
  const at::Tensor& steps = fused.tensors.grad_outputs[0];
  const std::vector<bool>& present = fused.gradient_is_present[0];
  if (std::ranges::all_of(present, std::identity())) return steps;
  return zero_unless(at::tensor(std::vector<int>(present.begin(), present.end())), steps);
}

at::Tensor stacked(const std::vector<CaptureRecord>& records, bool gradients) {
  std::vector<at::Tensor> steps;
  for (const CaptureRecord& record : records) {
    const at::Tensor& output = record.tensors.outputs[0];
    steps.push_back(gradients ? first_of(record.tensors.grad_outputs) : output);
    if (!steps.back().defined()) steps.back() = at::zeros_like(output);
  }
  if (records[0].sequence && records[0].sequence->reverse) std::ranges::reverse(steps);
  return at::stack(steps);
}

at::Tensor with_padding(at::Tensor steps, const SequenceShape& sequence) {
  const at::Tensor& lengths = sequence.lengths;
  if (!lengths.defined()) return steps;
  if (steps.dim() > 1 && steps.size(1) == lengths.size(0)) {
    steps =
        zero_unless(at::arange(steps.size(0), lengths.options()).unsqueeze(1).lt(lengths), steps);
  }
  at::DimVector rest(steps.sizes());
  rest[0] = sequence.steps - steps.size(0);
  return rest[0] == 0 ? steps : at::cat({steps, steps.new_zeros(rest)});
}

}  // namespace

std::vector<CapturedCall> as_calls(const std::vector<CaptureRecord>& records) {
  std::vector<CapturedCall> calls;
  for (auto first = records.begin(); first != records.end();) {
    if (!first->is_fused) {
      calls.push_back(first++->tensors);
      continue;
    }
    const auto end = std::find_if(first, records.end(), [&](const CaptureRecord& record) {
      return record.sequence != first->sequence;
    });
    const int64_t steps = steps_that_ran(*first->sequence);
    for (int64_t i = 0; i < steps; ++i) {
      for (const CaptureRecord& record : std::span(first, end))
        calls.push_back(call_at(record, record.sequence->reverse ? steps - 1 - i : i));
    }
    first = end;
  }
  return calls;
}

at::Tensor as_steps(const std::vector<CaptureRecord>& records, bool gradients,
                    const std::string& path) {
  TORCH_CHECK(!records.empty(), "tenter::Capture: expected the steps of \"", path,
              "\" on this thread, but it has not been called.");
  const auto& sequence = records[0].sequence;
  for (const CaptureRecord& record : records) {
    TORCH_CHECK(record.sequence == sequence, "tenter::Capture: expected one sequence through \"",
                path, "\", but there were several. Use calls(), or clear() between runs.");
    TORCH_CHECK(first_of(record.tensors.outputs).defined(), "tenter::Capture: \"", path,
                "\" returned no tensor.");
  }
  const auto has_gradient = [](const CaptureRecord& record) {
    return first_of(record.tensors.grad_outputs).defined();
  };
  TORCH_CHECK(!gradients || std::ranges::any_of(records, has_gradient),
              "tenter::Capture: there is no gradient for \"", path,
              "\". Pass {.gradients = true}, and run a backward pass that reaches it.");
  if (!sequence) return stacked(records, gradients);

  // Where no row has a step, the stepwise loop still makes one call, to learn the shapes.
  const int64_t ran = steps_that_ran(*sequence);
  const int64_t expected = std::max<int64_t>(ran, 1);
  const int64_t calls = std::ssize(records) * (records[0].is_fused ? expected : 1);
  TORCH_CHECK(calls == expected, "tenter::Capture: expected one call of \"", path, "\" in each of ",
              ran, " steps, but there were ", calls, ". Use calls().");
  if (!records[0].is_fused)
    return with_padding(stacked(records, gradients).narrow(0, 0, ran), *sequence);
  return with_padding(gradients ? fused_gradients(records[0]) : records[0].tensors.outputs[0],
                      *sequence);
}

}  // namespace tenter::detail
