#include "cells/cuda/loop_kernel.h"

#include "cells/cuda/register_loop.h"

namespace tenter::cuda {

std::unique_ptr<LoopKernel> make_loop_kernel(const Program& program, Schedule schedule,
                                             Format product, const Properties& device) {
  if (schedule == Schedule::kGrid && !device.cooperative) return nullptr;
  if (program.registers && program.registers->has_exchanges()) {
    if (auto kernel = make_unit_kernel(program, schedule, product, device)) return kernel;
  } else if (program.registers && schedule == Schedule::kResident) {
    return make_channel_kernel(program, product, device);
  }
  return make_staged_kernel(program, schedule, product, device);
}

bool uses_tensor_cores(Format product, const Properties& device) {
  if (product == Format::kFloat || product == Format::kDouble) return false;
  return product == Format::kHalf || device.capability >= 80;
}

}  // namespace tenter::cuda
