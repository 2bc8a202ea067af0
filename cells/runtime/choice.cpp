#include "cells/runtime/choice.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

#include "cells/runtime/step_cache.h"
#include "cells/runtime/trust.h"

namespace tenter::runtime {
namespace {

CallPlan stepwise(std::string reason) { return {.obstacle = {{std::move(reason)}}}; }

bool under_autocast(const at::Tensor& x) {
  return x.scalar_type() != at::kDouble && at::autocast::is_autocast_enabled(x.device().type());
}

std::optional<std::string> unsupported_input(const at::Tensor& x, bool on_gpu) {
  if (!on_gpu && !x.is_cpu()) {
    return c10::str("the input is on ", x.device(), ", and only the CPU and CUDA are fused");
  }
  if (!on_gpu && under_autocast(x)) return "autocast is on, which is fused only on CUDA";
  const at::ScalarType dtype = x.scalar_type();
  if (dtype == at::kFloat || dtype == at::kDouble) return std::nullopt;
  if (on_gpu && (dtype == at::kHalf || dtype == at::kBFloat16)) return std::nullopt;
  return c10::str("the input's dtype is ", dtype, ", and only Float and Double are fused",
                  on_gpu ? ", and Half and BFloat16" : " on the CPU");
}

// One schedule for both passes, so that backward cannot be the first to find that it does not fit.
std::optional<Schedule> choose_schedule(const Launch& launch, Schedule wanted, int64_t batch) {
  std::vector<const cuda::Program*> programs;
  for (const cuda::Executable* pass : likely_gpu_passes(launch))
    programs.push_back(&pass->program());
  return cuda::choose_schedule(programs, wanted, launch.gpu->product,
                               launch.gpu->device->properties(), batch);
}

CallPlan from_recording(record::Recording recording, const std::shared_ptr<CompiledStep>& step,
                        const detail::Sequence& sequence) {
  CallPlan plan{.launch = {.step = step,
                           .scalars = std::move(recording.scalars),
                           .wanted = passes::SlotSet(recording.slots.results()),
                           .result_dtypes = std::move(recording.result_dtypes),
                           .lengths = sequence.lengths,
                           .reverse = sequence.reverse,
                           .rows_end_apart = sequence.rows_end_apart()},
                .arguments = {sequence.x},
                .noise = std::move(recording.noise)};
  std::ranges::copy(sequence.state, std::back_inserter(plan.arguments));
  std::ranges::move(recording.captured, std::back_inserter(plan.arguments));
  for (const at::Tensor& argument : plan.arguments) {
    plan.launch.wanted.push_back(at::GradMode::is_enabled() && argument.defined() &&
                                 argument.requires_grad());
  }
  return plan;
}

}  // namespace

void CallPlan::try_on_gpu(absl::FunctionRef<void()> attempt) {
  Fallback outcome = try_schedules(*launch.gpu, attempt);
  if (outcome.trouble.empty()) return;
  fallback = std::move(outcome);
  // The fallback has its own warning.
  if (fallback.stepwise) obstacle = {.reason = fallback.trouble, .expected = true};
}

CallPlan plan_call(Cell& cell, const detail::Sequence& sequence, const RecurrentOptions& options,
                   at::Float32Op tf32_setting) {
  if (auto obstacle = record::hooks_on(cell)) return {.obstacle = std::move(obstacle)};
  const at::Tensor& x = sequence.x;
  const bool on_gpu = cuda::serves(x.device());
  if (auto reason = unsupported_input(x, on_gpu)) return stepwise(*std::move(reason));

  const at::ScalarType dtype =
      under_autocast(x) ? at::autocast::get_autocast_dtype(x.device().type()) : x.scalar_type();
  record::Recording recording = record::record_step(cell, sequence, dtype);
  if (recording.obstacle) return {.obstacle = std::move(recording.obstacle)};
  const std::shared_ptr<CompiledStep> step = find_compiled_step(recording.graph, recording.slots);
  const auto record_again = [&](const record::OnDraw& on_draw) {
    return record::record_step(cell, sequence, dtype, on_draw);
  };
  if (auto obstacle = vet_step(cell, *step, recording, sequence.steps(), record_again)) {
    return {.obstacle = std::move(obstacle)};
  }
  CallPlan plan = from_recording(std::move(recording), step, sequence);
  plan.launch.must_fuse = options.fusion == Fusion::kRequired;
  plan.launch.tf32_setting = tf32_setting;
  if (!on_gpu) return plan;

  try {
    plan.launch.gpu = cuda::find_target(x.device(), dtype, tf32_setting);
    const std::optional<Schedule> chosen =
        choose_schedule(plan.launch, options.schedule, sequence.batch());
    TORCH_CHECK_VALUE(chosen, "tenter: the ", options.schedule, " schedule was asked for, but ",
                      x.device(), " cannot hold the loop of ", cell.name(),
                      " that way. Use Schedule::kAuto, which always fits.");
    plan.launch.gpu->schedule = *chosen;
    plan.try_on_gpu([&] { prepare_gpu(plan.launch, plan.arguments); });
    return plan;
  } catch (const cuda::Unavailable& error) {
    return stepwise(error.what());
  } catch (const cuda::TooLarge& error) {
    return stepwise(error.what());
  }
}

}  // namespace tenter::runtime
