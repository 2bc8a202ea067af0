#include "tests/support/scan_loop.h"

#include <torch/torch.h>

#include <algorithm>
#include <cmath>

namespace tenter::testing {
namespace {

using ::testing::AssertionFailure;
using ::testing::AssertionResult;
using ::testing::AssertionSuccess;
using torch::Tensor;

// `mask` has the leading axes of `chosen`.
Tensor choose_by_row(Tensor mask, const Tensor& chosen, const Tensor& otherwise) {
  while (mask.dim() < chosen.dim()) mask = mask.unsqueeze(-1);
  return torch::where(mask.to(chosen.device()), chosen, otherwise);
}

bool is_exact(const Tensor& tensor) { return !tensor.is_floating_point() && !tensor.is_complex(); }

Tensor with_harmful_padding(const Tensor& input, const ScanOptions& options) {
  if (!options.lengths.defined()) return input;
  const int64_t steps = input.size(options.batch_first ? 1 : 0);
  const Tensor runs =
      torch::arange(steps, options.lengths.options()).unsqueeze(1) < options.lengths;
  const Tensor harmful = torch::full_like(input, is_exact(input) ? 100 : NAN);
  if (input.scalar_type() == torch::kLong) harmful.fill_(-(int64_t{1} << 40));
  return choose_by_row(options.batch_first ? runs.t() : runs, input.detach(), harmful)
      .set_requires_grad(input.requires_grad());
}

Tensors joined(std::initializer_list<Tensors> lists) {
  Tensors all;
  for (const Tensors& list : lists) all.insert(all.end(), list.begin(), list.end());
  return all;
}

Tensors results_of(const ScanRun& run) { return joined({run.results.state, run.results.outputs}); }

// One for each leaf, undefined if it requires none.
Tensors leaf_gradients(const ScanRun& run, const Tensors& seeds) {
  const Tensors results = results_of(run);
  Tensors roots;
  Tensors root_seeds;
  for (size_t i = 0; i < results.size(); ++i) {
    if (!seeds[i].defined() || !results[i].requires_grad()) continue;
    roots.push_back(results[i]);
    root_seeds.push_back(seeds[i]);
  }
  Tensors sources;
  std::ranges::copy_if(run.leaves, std::back_inserter(sources),
                       [](const Tensor& leaf) { return leaf.requires_grad(); });
  Tensors found(sources.size());
  if (!roots.empty() && !sources.empty()) {
    found = torch::autograd::grad(roots, sources, root_seeds, /*retain_graph=*/true, false,
                                  /*allow_unused=*/true);
  }
  Tensors all(run.leaves.size());
  for (size_t i = 0, next = 0; i < all.size(); ++i) {
    if (!run.leaves[i].requires_grad()) continue;
    all[i] = found[next].defined() ? found[next] : torch::zeros_like(run.leaves[i]);
    ++next;
  }
  return all;
}

double largest_finite(const Tensor& tensor) {
  if (!tensor.defined() || is_exact(tensor) || tensor.numel() == 0) return 0;
  const Tensor sizes = tensor.abs();
  const auto most = sizes.max().item<double>();
  return std::isfinite(most) ? most : sizes.nan_to_num(0, 0, 0).max().item<double>();
}

double relative_tolerance(torch::Dtype dtype, bool rounds_to_float) {
  const torch::Dtype real = c10::toRealValueType(dtype);
  if (real == torch::kHalf) return 4e-3;
  if (real == torch::kBFloat16) return 3e-2;
  return real == torch::kDouble && !rounds_to_float ? 1e-10 : 1e-4;
}

AssertionResult tensors_agree(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.sizes() != expected.sizes() || actual.dtype() != expected.dtype()) {
    return AssertionFailure() << actual.toString() << actual.sizes() << " instead of "
                              << expected.toString() << expected.sizes();
  }
  // These two are only quicker than isclose().
  if (actual.equal(expected)) return AssertionSuccess();
  if (!is_exact(actual) && (actual - expected).abs().max().item<double>() <= tolerance) {
    return AssertionSuccess();
  }
  const Tensor wrong = is_exact(actual)
                           ? actual != expected
                           : ~torch::isclose(actual, expected, 0, tolerance, /*equal_nan=*/true);
  if (!wrong.any().item<bool>()) return AssertionSuccess();
  const Tensor place = wrong.nonzero()[0].cpu().contiguous();
  return AssertionFailure() << wrong.sum().item() << " of " << wrong.numel()
                            << " values differ by over " << tolerance << "; the first, at "
                            << at::IntArrayRef(place.data_ptr<int64_t>(), place.numel()) << " of "
                            << wrong.sizes() << ", is " << actual.masked_select(wrong)[0].item()
                            << " instead of " << expected.masked_select(wrong)[0].item();
}

using Parts = std::vector<std::pair<const char*, size_t>>;

std::string name_within(const Parts& parts, size_t index) {
  for (const auto& [name, count] : parts) {
    if (index < count) return c10::str(name, " ", index);
    index -= count;
  }
  return "";
}

AssertionResult lists_agree(const Tensors& actual, const Tensors& expected, const Parts& parts,
                            bool rounds_to_float) {
  const torch::NoGradGuard no_grad;
  std::vector<double> scales(expected.size());
  std::ranges::transform(expected, scales.begin(), largest_finite);
  double overall = 1;
  for (const double scale : scales) overall = std::max(overall, scale);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!expected[i].defined()) continue;
    const double relative = relative_tolerance(expected[i].scalar_type(), rounds_to_float);
    // A tensor that cancels to zero is left with the rounding of the others.
    const double rounding = (relative < 1e-9 ? 1e-13 : 2e-6) * overall;
    const AssertionResult result =
        tensors_agree(actual[i], expected[i], (relative * scales[i]) + rounding);
    if (!result) return AssertionFailure() << name_within(parts, i) << ": " << result.message();
  }
  return AssertionSuccess();
}

AssertionResult results_agree(const ScanRun& actual, const ScanRun& expected,
                              bool rounds_to_float) {
  const auto& [state, outputs] = expected.results;
  if (actual.results.state.size() != state.size() ||
      actual.results.outputs.size() != outputs.size()) {
    return AssertionFailure() << "the number of states or outputs differs";
  }
  return lists_agree(results_of(actual), results_of(expected),
                     {{"last state", state.size()}, {"output", outputs.size()}}, rounds_to_float);
}

}  // namespace

Scanned scan_loop(const ScanStep& step, const Tensors& state, const Tensors& inputs,
                  const ScanOptions& options) {
  const int64_t time_axis = options.batch_first ? 1 : 0;
  const int64_t steps = inputs.empty() ? *options.steps : inputs[0].size(time_axis);
  Tensors current = state;
  std::vector<Tensors> outputs;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t now = options.reverse ? steps - 1 - i : i;
    // Going backwards, an episode is entered at the step before the next one's start.
    const int64_t boundary = options.reverse ? now + 1 : now;
    if (options.resets.defined() && boundary < steps) {
      Tensor resets = options.resets.select(time_axis, boundary) != 0;
      if (options.lengths.defined()) resets = resets & (options.lengths > boundary);
      for (size_t k = 0; k < current.size(); ++k) {
        const Tensor fresh = options.reset_to.empty() ? torch::zeros_like(current[k])
                                                      : options.reset_to[k].expand_as(current[k]);
        current[k] = choose_by_row(resets, fresh, current[k]);
      }
    }

    Tensors x;
    for (const Tensor& input : inputs) x.push_back(input.select(time_axis, now));
    Scanned next = step(current, x);

    if (options.lengths.defined()) {
      const Tensor runs = options.lengths > now;
      for (size_t k = 0; k < current.size(); ++k) {
        next.state[k] = choose_by_row(runs, next.state[k], current[k]);
      }
      for (Tensor& y : next.outputs) y = choose_by_row(runs, y, torch::zeros_like(y));
    }
    current = next.state;
    outputs.resize(next.outputs.size(), Tensors(steps));
    for (size_t k = 0; k < outputs.size(); ++k) outputs[k][now] = next.outputs[k];
  }
  Scanned results{.state = current};
  for (const Tensors& ys : outputs) results.outputs.push_back(torch::stack(ys, time_axis));
  return results;
}

ScanRun run_scan(const ScanCase& scanned) {
  Tensors inputs;
  for (const Tensor& input : scanned.inputs) {
    inputs.push_back(with_harmful_padding(input, scanned.options));
  }
  return {scan(scanned.step, scanned.state, inputs, scanned.options),
          joined({scanned.state, inputs, scanned.options.reset_to, scanned.captured})};
}

ScanRun run_loop(const ScanCase& scanned) {
  return {scan_loop(scanned.step, scanned.state, scanned.inputs, scanned.options),
          joined({scanned.state, scanned.inputs, scanned.options.reset_to, scanned.captured})};
}

AssertionResult runs_agree(const ScanRun& actual, const ScanRun& expected,
                           const ScanCase& scanned) {
  if (auto result = results_agree(actual, expected, scanned.rounds_to_float); !result)
    return result;
  const Tensors results = results_of(expected);
  const std::vector<size_t>& in_loss = scanned.results_in_loss;
  Tensors seeds(results.size());
  for (size_t i = 0; i < seeds.size(); ++i) {
    if (!is_exact(results[i]) && (in_loss.empty() || std::ranges::count(in_loss, i) > 0)) {
      seeds[i] = torch::randn_like(results[i]);
    }
  }
  return lists_agree(leaf_gradients(actual, seeds), leaf_gradients(expected, seeds),
                     {{"gradient of state", scanned.state.size()},
                      {"gradient of input", scanned.inputs.size()},
                      {"gradient of reset_to", scanned.options.reset_to.size()},
                      {"gradient of captured tensor", scanned.captured.size()}},
                     scanned.rounds_to_float);
}

AssertionResult scan_equals_loop(const ScanCase& scanned) {
  const ScanRun expected = run_loop(scanned);
  try {
    if (auto result = runs_agree(run_scan(scanned), expected, scanned); !result) return result;
    const torch::NoGradGuard no_grad;
    AssertionResult result = results_agree(run_scan(scanned), expected, scanned.rounds_to_float);
    return result ? result : result << " (without grad mode)";
  } catch (const c10::Error& error) {
    return AssertionFailure() << "threw: " << error.what_without_backtrace();
  } catch (const std::exception& error) {
    return AssertionFailure() << "threw: " << error.what();
  }
}

}  // namespace tenter::testing
