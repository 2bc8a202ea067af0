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

at::Tensor fused_gradients(const CaptureRecord& fused) {
  const at::Tensor& steps = fused.tensors.grad_outputs[0];
  const std::vector<bool>& present = fused.gradient_is_present[0];
  at::DimVector sizes(steps.dim(), 1);
  sizes[0] = steps.size(0);
  if (std::ranges::all_of(present, std::identity())) return steps.clone();
  const at::Tensor absent = at::tensor(std::vector<int>(present.begin(), present.end())).eq(0);
  return steps.masked_fill(absent.to(steps.device()).view(sizes), 0);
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

// A mask, or undefined if no axis of `values` could hold the batch. Where several could, it is the
// one on which the padding repeats the step before it.
at::Tensor padding_of(const at::Tensor& values, const at::Tensor& lengths) {
  const int64_t steps = values.size(0);
  const int64_t batch = lengths.size(0);
  if (steps == 0 || batch == 0) return {};
  const at::Tensor by_row =
      at::arange(steps, lengths.options()).unsqueeze(1).ge(lengths).to(values.device());
  std::vector<at::Tensor> masks;
  for (int64_t dim = 1; dim < values.dim(); ++dim) {
    if (values.size(dim) % batch != 0) continue;
    at::DimVector shape(values.dim(), 1);
    shape[0] = steps;
    shape[dim] = values.size(dim);
    masks.push_back(by_row.repeat_interleave(values.size(dim) / batch, 1).view(shape));
  }
  if (masks.size() < 2) return first_of(masks);
  const at::Tensor changes = values.slice(0, 1)
                                 .isclose(values.slice(0, 0, -1), 1e-5, 1e-8, /*equal_nan=*/true)
                                 .logical_not();
  const auto repeats = std::ranges::find_if(masks, [&](const at::Tensor& mask) {
    return !changes.logical_and(mask.slice(0, 1)).any().item<bool>();
  });
  return repeats != masks.end() ? *repeats : masks[0];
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
  const auto of_all_steps = [&](bool of_gradients) {
    if (!records[0].is_fused) return stacked(records, of_gradients).narrow(0, 0, ran);
    return of_gradients ? fused_gradients(records[0]) : records[0].tensors.outputs[0].clone();
  };
  at::Tensor steps = of_all_steps(gradients);
  if (!sequence->lengths.defined()) return steps;
  const at::Tensor padding = padding_of(gradients ? of_all_steps(false) : steps, sequence->lengths);
  if (padding.defined()) steps.masked_fill_(padding, 0);
  at::DimVector rest(steps.sizes());
  rest[0] = sequence->steps - ran;
  return rest[0] == 0 ? steps : at::cat({steps, steps.new_zeros(rest)});
}

}  // namespace tenter::detail
