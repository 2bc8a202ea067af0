#include "cells/runtime/choice.h"

#include <ATen/autocast_mode.h>

#include <algorithm>

#include "cells/cuda/schedule_choice.h"
#include "cells/runtime/backend.h"
#include "cells/runtime/fixed_steps.h"
#include "cells/runtime/segments.h"
#include "cells/runtime/step_cache.h"
#include "cells/runtime/taps.h"
#include "cells/runtime/trust.h"

namespace tenter::runtime {
namespace {

Choice stepwise(std::string reason, bool expected = false) {
  return {.obstacle = {{std::move(reason), expected}}};
}

// A 16-bit dtype if the input or state has one, and else the widest. Undefined if none is floating.
at::ScalarType dtype_of_arguments(const record::Sequence& sequence) {
  at::ScalarType found = at::ScalarType::Undefined;
  for (const Tensors* tensors : {&sequence.inputs, &sequence.state}) {
    for (const at::Tensor& tensor : *tensors) {
      const at::ScalarType dtype = c10::toRealValueType(tensor.scalar_type());
      if (c10::isReducedFloatingType(dtype)) return dtype;
      if (c10::isFloatingType(dtype) && found != at::kDouble) found = dtype;
    }
  }
  return found;
}

std::optional<std::string> unsupported_dtype(at::ScalarType dtype) {
  if (!c10::isReducedFloatingType(dtype) || dtype == at::kHalf || dtype == at::kBFloat16)
    return std::nullopt;
  return c10::str("the input's or state's dtype is ", dtype,
                  ", and only Half, BFloat16, Float and Double are fused");
}

// One schedule for all passes, so that backward cannot be the first to find that it does not fit.
std::optional<Schedule> choose_schedule(const Launch& launch, Schedule wanted) {
  std::vector<const cuda::Executable*> passes;
  for (const Pass* pass : launch.likely_passes()) {
    passes.push_back(&pass->on_gpu(launch.lengths.defined()));
  }
  return cuda::choose_schedule(passes, wanted, launch.gpu->product,
                               launch.gpu->device->properties(), launch.batch);
}

RecordedStep record_and_compile(record::Recurrence& recurrence, const record::Sequence& sequence,
                                at::ScalarType dtype, bool survey) {
  const std::optional<FixedCall> fixed = FixedCall::of(recurrence, sequence, dtype);
  if (auto recalled = fixed ? fixed->recall() : std::nullopt) return *std::move(recalled);
  RecordedStep recorded{record_step(recurrence, sequence, {.dtype = dtype, .survey = survey})};
  auto& [recording, step] = recorded;
  if (recording.obstacle) return recorded;
  step = find_compiled_step(recording.graph, recording.signature);
  recording.obstacle = vet_step(recurrence, sequence, dtype, *step, recording, sequence.steps);
  if (fixed && !recording.obstacle) fixed->remember(recorded);
  return recorded;
}

Choice from_recording(record::Recording recording, std::shared_ptr<CompiledStep> step,
                      const record::Sequence& sequence) {
  Choice choice{.launch = {.step = std::move(step),
                           .scalars = std::move(recording.scalars),
                           .dtype = recording.dtype,
                           .steps = sequence.steps,
                           .batch = sequence.batch,
                           .device = sequence.device,
                           .lengths = sequence.lengths,
                           .reverse = sequence.reverse,
                           .rows_end_apart = sequence.rows_end_apart()},
                .arguments = std::move(recording.captured),
                .noise = std::move(recording.noise),
                .outputs = std::move(recording.outputs),
                .last_state = std::move(recording.last_state),
                .taps = std::move(recording.taps)};
  Launch& launch = choice.launch;
  if (c10::isReducedFloatingType(launch.dtype) && !cuda::serves(launch.device)) {
    // The CPU has no kernels in 16 bits. These casts, and those of the results, are autograd's.
    choice.widened = std::exchange(launch.dtype, at::kFloat);
    for (at::Tensor& tensor : choice.arguments) {
      if (tensor.defined()) tensor = tensor.to(at::kFloat);
    }
  }
  for (size_t i = 0; i < sequence.state.size() && sequence.steps == 0; ++i) {
    choice.last_state[i].dtype = sequence.state[i].scalar_type();  // No step has changed it.
  }
  auto argument = choice.arguments.begin();
  for (const at::Tensor& x : sequence.inputs) *argument++ = record::to_rows(x, 2, launch.dtype);
  for (const at::Tensor& first : sequence.state)
    *argument++ = record::to_rows(first, 1, launch.dtype);

  auto output = choice.outputs.begin();
  const record::RowType* last = choice.last_state.data();
  for (int slot = 0; const at::Tensor& tensor : choice.arguments) {
    const ir::Role role = launch.signature()[slot++].role;
    at::ScalarType dtype = tensor.defined() ? tensor.scalar_type() : launch.real_dtype();
    if (role == ir::Role::kOutput && output != choice.outputs.end()) dtype = output++->dtype;
    if (role == ir::Role::kLastState) dtype = last++->dtype;
    launch.dtypes.push_back(record::stored_dtype(dtype, launch.dtype));
    launch.wanted.push_back(at::GradMode::is_enabled() && tensor.defined() &&
                            tensor.requires_grad());
  }
  if (launch.trains()) {
    for (const int probe : probes_of(choice.taps)) launch.wanted[probe] = true;
  }
  return choice;
}

void choose_segments(Launch& launch, const Settings& settings) {
  if (!launch.trains()) return;
  launch.segment_steps =
      settings.segment_steps > 0 ? settings.segment_steps : choose_segment_steps(launch);
}

}  // namespace

void Choice::try_on_gpu(absl::FunctionRef<void()> attempt) {
  Fallback outcome = try_schedules(*launch.gpu, attempt);
  if (outcome.trouble.empty()) return;
  fallback = std::move(outcome);
  // The fallback has its own warning.
  if (fallback.stepwise) obstacle = {.reason = fallback.trouble, .expected = true};
}

Choice choose_path(record::Recurrence& recurrence, const record::Sequence& sequence,
                   const Settings& settings, bool survey) {
  if (settings.fusion == Fusion::kOff)
    return stepwise("fusion is switched off by Fusion::kOff", true);
  if (record::is_recording())
    return stepwise("it is called in a step that is being recorded", true);
  if (auto obstacle = recurrence.obstacle()) return {.obstacle = std::move(obstacle)};
  if (sequence.batch == 0) return stepwise("the batch is empty", true);
  const at::Device device = sequence.device;
  const bool on_gpu = cuda::serves(device);
  if (!on_gpu && !device.is_cpu()) {
    return stepwise(c10::str("the input is on ", device, ", and only the CPU and CUDA are fused"));
  }
  at::ScalarType dtype = dtype_of_arguments(sequence);
  const bool autocast = dtype != at::kDouble && at::autocast::is_autocast_enabled(device.type());
  if (auto reason = unsupported_dtype(dtype)) return stepwise(*std::move(reason));
  if (autocast) dtype = at::autocast::get_autocast_dtype(device.type());

  auto [recording, step] = record_and_compile(recurrence, sequence, dtype, survey);
  if (recording.obstacle) return {.obstacle = std::move(recording.obstacle)};
  Choice choice = from_recording(std::move(recording), std::move(step), sequence);
  Launch& launch = choice.launch;
  launch.must_fuse = settings.fusion == Fusion::kRequired;
  launch.tf32_setting = settings.tf32_setting;
  if (!on_gpu) {
    choose_segments(launch, settings);
    return choice;
  }

  try {
    launch.gpu = cuda::find_target(device, launch.dtype, settings.tf32_setting);
    choose_segments(launch, settings);
    const std::optional<Schedule> chosen = choose_schedule(launch, settings.schedule);
    TORCH_CHECK_VALUE(chosen, "tenter: the ", settings.schedule, " schedule was asked for, but ",
                      device, " cannot hold the loop of ", recurrence.name(),
                      " that way. Use Schedule::kAuto, which always fits.");
    launch.gpu->schedule = *chosen;
    choice.try_on_gpu([&] {
      for (const Pass* pass : launch.likely_passes()) backend_of(launch).prepare(launch, *pass);
    });
    return choice;
  } catch (const cuda::Unavailable& error) {
    return stepwise(error.what());
  } catch (const cuda::TooLarge& error) {
    return stepwise(error.what());
  }
}

}  // namespace tenter::runtime
