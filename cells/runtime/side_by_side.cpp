#include "cells/runtime/side_by_side.h"

#include "cells/cpu/pool.h"
#include "cells/cpu/tiling.h"
#include "cells/cuda/target.h"
#include "cells/runtime/autograd_node.h"

namespace tenter::runtime {
namespace {

bool is_only_a_kernel(const Choice& choice) {
  return !choice.obstacle && choice.noise.empty() && choice.taps.empty() &&
         choice.launch.signature().slots(ir::Role::kFaults).empty();
}

bool is_work_for_one_thread(const Choice& choice) {
  const Launch& launch = choice.launch;
  int64_t weights = 0;
  for (const int slot : launch.signature().slots(ir::Role::kWeight))
    weights += choice.arguments[slot].numel();
  return cpu::is_work_for_one_thread(weights, launch.steps,
                                     static_cast<int64_t>(c10::elementSize(launch.dtype)));
}

}  // namespace

bool leaves_threads_idle(at::Device device, int64_t batch) {
  return batch == 1 && device.is_cpu() && !cuda::serves(device) && cpu::available_threads() > 1;
}

std::optional<std::array<Scanned, 2>> scan_side_by_side(
    const std::array<Direction, 2>& directions) {
  std::array<Choice, 2> choices;
  for (Choice* choice = choices.data(); const auto& [recurrence, sequence, settings] : directions) {
    *choice = choose_path(recurrence, sequence, settings);
    if (!is_only_a_kernel(*choice++)) return std::nullopt;
  }
  if (choices[0].launch.trains() != choices[1].launch.trains()) return std::nullopt;
  return run_fused(choices, /*at_once=*/std::ranges::all_of(choices, is_work_for_one_thread));
}

}  // namespace tenter::runtime
