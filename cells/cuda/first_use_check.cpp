#include "cells/cuda/first_use_check.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <array>

#include "cells/cuda/made_up_call.h"
#include "cells/cuda/reference.h"
#include "cells/cuda/runner.h"

namespace tenter::cuda {
namespace {

// The first chunk goes once around the copies of a state, and the last step resumes from it. In one
// chunk, they go once around a thread's slots for later inputs.
constexpr int64_t kTrialSteps = 5;
// It leaves a part of a tile over, whatever the size of that is.
constexpr int64_t kTrialBatch = 13;
// Past this many numbers in a step, the batch shrinks, so that the CPU's part takes a few seconds.
constexpr int64_t kMaxTrialNumbers = kTrialBatch << 19U;
// The later ones are for steps that have no value on the earlier, such as a logarithm.
constexpr std::array<std::pair<double, double>, 4> kRanges{
    {{-1, 1}, {0.1, 0.9}, {-0.9, -0.1}, {10, 200}}};

// Its tensors are made up again for the trial, since each sample would hold a whole table.
struct Sample {
  MadeUpShape shape;
  std::map<int, Bounded> expected;
};

at::Tensor is_known(const Bounded& x) { return x.value.isfinite() & x.error.isfinite(); }

int64_t trial_batch(const ir::Graph& graph) {
  int64_t columns = 1;
  for (const ir::Node& node : graph.nodes) {
    if (node.level != ir::Level::kUniform && node.op != ir::Op::kView) columns += node.width;
  }
  // A second row shows that rows stay apart, unless it would take gigabytes.
  const int64_t fewest = columns > kMaxTrialNumbers ? 1 : 2;
  return std::clamp(kMaxTrialNumbers / columns, fewest, kTrialBatch);
}

// Where ties leave no number with a bound, they are mostly between copies of one value, which a
// right kernel breaks as the reference does. Returns whether any number is finite.
bool assume_ties_break_alike(std::vector<Sample>& samples, Format product) {
  const double tolerance = real_format(product) == product ? 0x1p-12 : 0x1p-5;
  bool any_finite = false;
  for (Sample& sample : samples) {
    for (auto& [slot, result] : sample.expected) {
      const at::Tensor largest = result.value.nan_to_num(0, 0, 0).abs().max();
      result.error = (largest.clamp_min(0x1p-10) * tolerance).expand_as(result.value);
      any_finite |= is_known(result).any().item<bool>();
    }
  }
  return any_finite;
}

// One range after the other, as long as some result is mostly NaN.
std::vector<Sample> make_samples(const ir::Graph& graph, Format product,
                                 std::span<const at::ScalarType> dtypes,
                                 std::span<const double> scalars) {
  std::vector<Sample> samples;
  std::map<int, double> best_share;
  bool any_known = false;
  size_t needed = 1;  // For results that are numbers, with or without bounds.
  for (const auto& [low, high] : kRanges) {
    Sample sample{{kTrialSteps, trial_batch(graph), low, high}};
    sample.expected = compute_reference(graph, make_up_call(graph, dtypes, sample.shape), scalars,
                                        kTrialSteps, sample.shape.batch, product);
    for (const auto& [slot, result] : sample.expected) {
      const auto share = result.value.isfinite().to(at::kDouble).mean().item<double>();
      best_share[slot] = std::max(best_share[slot], share);
      any_known |= is_known(result).any().item<bool>();
    }
    samples.push_back(std::move(sample));
    const auto is_covered = [](const auto& item) { return item.second >= 0.9; };
    if (!std::ranges::all_of(best_share, is_covered)) {
      ++needed;
    } else if (any_known) {
      break;
    }
  }
  if (!any_known) {
    // One tolerance does not suit the later ranges, in which a normalisation magnifies rounding.
    samples.resize(std::min(needed, samples.size()));
    any_known = assume_ties_break_alike(samples, product);
  }
  if (!any_known && !best_share.empty()) {
    throw Unavailable("its kernels cannot be checked, because made-up data gives only NaN");
  }
  return samples;
}

struct TrialRun {
  std::optional<LoopLaunch> launch;
  std::vector<Steps> chunks{{0, kTrialSteps - 1}, {kTrialSteps - 1, kTrialSteps}};
};

std::vector<TrialRun> runs_to_try(const Loaded& loaded, int64_t batch) {
  if (!loaded.loop) return {TrialRun()};
  std::vector<TrialRun> runs;
  for (const LoopLaunch& launch : loaded.loop->trial_launches(batch, loaded.capacity)) {
    runs.push_back({launch});
  }
  if (runs.size() > 1) runs.back().chunks = {{0, kTrialSteps}};
  return runs;
}

Fault compare(const at::Tensor& actual, const Bounded& expected, int slot) {
  const at::Tensor got = actual.cpu().to(at::kDouble);
  const at::Tensor wrong =
      is_known(expected) & ~(got - expected.value).abs().le(2 * expected.error);
  const at::Tensor places = wrong.flatten().nonzero();
  if (places.numel() == 0) return std::nullopt;
  const auto first = [&](const at::Tensor& x) { return x.take(places[0]).item<double>(); };
  return c10::str(places.numel(), " numbers of slot ", slot, " ", actual.toString(), actual.sizes(),
                  " were wrong, and number ", places[0].item<int64_t>(), " was ", first(got),
                  " instead of ", first(expected.value));
}

// Each run gets its own copy of the results.
SlotTensors fresh_slots(const std::vector<at::Tensor>& made_up, const Sample& sample,
                        at::Device device) {
  SlotTensors slots{made_up, sample.shape.batch, device};
  for (int slot = 0; at::Tensor& tensor : slots.tensors) {
    const bool is_result = sample.expected.contains(slot++);
    if (!tensor.defined()) continue;
    tensor = tensor.to(device, tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/is_result);
  }
  return slots;
}

}  // namespace

Trial make_trial(const Executable& executable, const Loaded& loaded, const Target& target,
                 at::Device device, std::span<const at::ScalarType> dtypes,
                 std::span<const double> scalars) {
  return [&executable, &loaded, &target, device, dtypes, scalars,
          samples = make_samples(executable.graph(), target.product, dtypes, scalars)]() -> Fault {
    for (const Sample& sample : samples) {
      const std::vector<at::Tensor> made_up =
          make_up_call(executable.graph(), dtypes, sample.shape);
      for (const auto& [launch, chunks] : runs_to_try(loaded, sample.shape.batch)) {
        const SlotTensors slots = fresh_slots(made_up, sample, device);
        for (const Steps steps : chunks) {
          run_loaded(executable.program(), loaded, launch, target, slots, scalars, steps,
                     /*resumes=*/steps.begin > 0);
        }
        for (const auto& [slot, expected] : sample.expected) {
          const Fault fault = compare(slots.tensors[slot], expected, slot);
          if (!fault) continue;
          return launch ? c10::str(*fault, ", in clusters of ", launch->shape.cluster) : fault;
        }
      }
    }
    return std::nullopt;
  };
}

}  // namespace tenter::cuda
