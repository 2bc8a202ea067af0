#include "cells/cuda/run.h"

#include "cells/cuda/first_use_check.h"
#include "cells/cuda/multiply.h"
#include "cells/cuda/runner.h"
#include "cells/cuda/timing.h"

namespace tenter::cuda {
namespace {

Target in_schedule(Target target, Schedule schedule) {
  target.schedule = schedule;
  return target;
}

// The last is the likeliest to be quick.
std::vector<Schedule> schedules_to_time(const Executable& executable, const Target& target) {
  if (executable.program().loop.stages.empty()) return {Schedule::kResident};
  std::vector schedules{Schedule::kPerStep};
  for (const Schedule schedule : {Schedule::kGrid, Schedule::kResident}) {
    if (executable.loop_kernel(schedule, target.product, target.device->properties())) {
      schedules.push_back(schedule);
    }
  }
  return schedules;
}

std::shared_ptr<const Loaded> prepare_quickest(Executable& executable, const Target& target,
                                               const SlotTensors& slots,
                                               std::span<const at::ScalarType> dtypes,
                                               std::span<const double> scalars) {
  const std::vector<Schedule> schedules = schedules_to_time(executable, target);
  std::map<Schedule, std::shared_ptr<const Loaded>> loaded;
  for (const Schedule schedule : schedules) {
    loaded[schedule] =
        prepare(executable, in_schedule(target, schedule), slots.device, dtypes, scalars);
  }
  std::shared_ptr<const Loaded> likely = loaded[schedules.back()];
  if (schedules.size() == 1) return likely;
  const RawAccess raw(slots.device);
  const auto seconds = [&](Schedule schedule) {
    return measure_seconds(executable, *loaded[schedule], target, slots.device, dtypes, scalars,
                           slots.batch);
  };
  try {
    const auto quickest = executable.quickest(target.device, likely->variant, slots.batch, [&] {
      std::map<double, Schedule> by_seconds;
      for (const Schedule schedule : schedules) by_seconds[seconds(schedule)] = schedule;
      return by_seconds.begin()->second;
    });
    return quickest ? loaded[*quickest] : likely;
  } catch (const c10::OutOfMemoryError&) {
    return likely;
  }
}

}  // namespace

std::shared_ptr<const Loaded> prepare(Executable& executable, const Target& target,
                                      at::Device device, std::span<const at::ScalarType> dtypes,
                                      std::span<const double> scalars) {
  const RawAccess raw(device);
  Variant variant{.product = target.product};
  for (const Array& array : executable.program().arrays) {
    if (array.slot != Array::kScratch) {
      variant.arrays.push_back(format_of(dtypes[array.slot]));
    } else {
      variant.arrays.push_back((array.for_product ? tensor_format : real_format)(target.product));
    }
  }
  const auto load = [&](Schedule schedule) {
    variant.schedule = schedule;
    return executable.load(target.device, variant, [&](const Loaded& loaded) {
      return make_trial(executable, loaded, target, device, dtypes, scalars);
    });
  };
  try {
    if (target.schedule != Schedule::kAuto) return load(target.schedule);
    std::shared_ptr<const Loaded> last;
    for (const Schedule schedule : schedules_to_time(executable, target)) last = load(schedule);
    return last;
  } catch (const c10::OutOfMemoryError&) {
    throw UnavailableNow("the GPU has too little free memory to check its kernels");
  }
}

void run(Executable& executable, const Target& target, const SlotTensors& slots,
         std::span<const double> scalars, Steps steps) {
  if (slots.batch == 0 || steps.count() == 0) return;
  std::vector<at::ScalarType> dtypes;
  dtypes.reserve(slots.tensors.size());
  for (const at::Tensor& tensor : slots.tensors) dtypes.push_back(tensor.scalar_type());
  const std::shared_ptr<const Loaded> loaded =
      target.schedule == Schedule::kAuto
          ? prepare_quickest(executable, target, slots, dtypes, scalars)
          : prepare(executable, target, slots.device, dtypes, scalars);

  const RawAccess raw(slots.device);
  try {
    run_loaded(executable.program(), *loaded, loaded->launch(slots.batch), target, slots, scalars,
               steps);
  } catch (const UnavailableNow&) {
    throw;
  } catch (const Unavailable& refusal) {
    executable.retire(target.device, loaded->variant, refusal);
    throw;
  }
}

}  // namespace tenter::cuda
