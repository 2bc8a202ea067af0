#include "cells/cuda/schedule_choice.h"

#include <ATen/Context.h>

#include "cells/cuda/loop_kernel.h"

namespace tenter::cuda {
namespace {

// About 3 microseconds, which is as often as a host can launch.
constexpr int64_t kCyclesPerLaunch = 5000;
// Of a multiprocessor. A row program is held back by memory.
constexpr double kValuesPerCycle = 32;

double multiply_adds_per_cycle(Format product, const Properties& device) {
  if (uses_tensor_cores(product, device)) return 2048.0 / bytes_of(product);
  return product == Format::kDouble ? 32 : 96;
}

// For a step of the whole batch. An estimate, as LoopLaunch::cycles is.
double cycles_per_step(const Loop& loop, Format product, const Properties& device, int64_t batch) {
  int64_t launches = 0;
  double row_cycles = 0;
  for (const Stage& stage : loop.stages) {
    const RowProgram& rows = loop.rows_of(stage);
    launches += std::ssize(stage.products) + (rows.empty() ? 0 : 1);
    for (const MatrixProduct& each : stage.products) {
      row_cycles += static_cast<double>(each.weight.rows) * each.weight.columns() /
                    multiply_adds_per_cycle(product, device);
    }
    for (const ColumnLoop& each : rows.loops) {
      row_cycles += static_cast<double>(each.width) * each.values.size() / kValuesPerCycle;
    }
  }
  return (launches * kCyclesPerLaunch) + (row_cycles * batch / device.multiprocessors);
}

// As if the card ran one block on each multiprocessor.
std::optional<LoopLaunch> likely_launch(const LoopKernel& kernel, const Properties& device,
                                        int64_t batch) {
  Capacity capacity;
  for (const LaunchShape& shape : kernel.shapes()) capacity[shape.cluster] = device.multiprocessors;
  return kernel.launch(batch, capacity);
}

// The switches by which LibTorch lets cuDNN choose its algorithms that way.
bool wants_timing() {
  const at::Context& context = at::globalContext();
  return context.benchmarkCuDNN() && !context.deterministicCuDNN() &&
         !context.deterministicAlgorithms();
}

}  // namespace

std::optional<Schedule> choose_schedule(std::span<const Program* const> programs, Schedule wanted,
                                        Format product, const Properties& device, int64_t batch) {
  if (wanted == Schedule::kPerStep) return wanted;
  // Never the grid: it waits to be the default until it has passed on real hardware.
  const Schedule tried = wanted == Schedule::kAuto ? Schedule::kResident : wanted;
  double saved_cycles = 0;
  for (const Program* program : programs) {
    if (program->loop.stages.empty()) continue;
    const std::unique_ptr<LoopKernel> kernel = make_loop_kernel(*program, tried, product, device);
    const auto launch = kernel ? likely_launch(*kernel, device, batch) : std::nullopt;
    if (!launch) return wanted == tried ? std::nullopt : std::optional(Schedule::kPerStep);
    saved_cycles += cycles_per_step(program->loop, product, device, batch) - launch->cycles;
  }
  if (wanted == tried || wants_timing()) return wanted;
  return saved_cycles >= 0 ? Schedule::kResident : Schedule::kPerStep;
}

}  // namespace tenter::cuda
