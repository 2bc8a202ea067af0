#include "cells/cuda/schedule_choice.h"

#include <ATen/Context.h>

#include <algorithm>

namespace tenter::cuda {
namespace {

// A host launches a row program every 4 microseconds or so, and a product every 8.
constexpr int64_t kCyclesPerLaunch = 8'000;
constexpr int64_t kCyclesPerProduct = 16'000;
// Of a multiprocessor. A row program is held back by memory.
constexpr double kValuesPerCycle = 32;

double multiply_adds_per_cycle(Format product, const Properties& device) {
  if (uses_tensor_cores(product, device)) return 2048.0 / bytes_of(product);
  return product == Format::kDouble ? 32 : 96;
}

// For a step of the whole batch. An estimate, as LoopLaunch::cycles is.
double cycles_per_step(const Loop& loop, Format product, const Properties& device, int64_t batch) {
  int64_t host_cycles = 0;
  double row_cycles = 0;
  for (const Stage& stage : loop.stages) {
    const RowProgram& rows = loop.rows_of(stage);
    host_cycles +=
        (std::ssize(stage.products) * kCyclesPerProduct) + (rows.empty() ? 0 : kCyclesPerLaunch);
    for (const MatrixProduct& each : stage.products) {
      row_cycles += static_cast<double>(each.weight.rows) * each.weight.columns() /
                    multiply_adds_per_cycle(product, device);
    }
    for (const ColumnLoop& each : rows.loops) {
      row_cycles += static_cast<double>(each.width) * each.values.size() / kValuesPerCycle;
    }
  }
  return host_cycles + (row_cycles * batch / device.multiprocessors);
}

// As if the card ran one block on each multiprocessor. Wide clusters leave some out: 12 of an
// H100's 132.
std::optional<LoopLaunch> likely_launch(const LoopKernel& kernel, const Properties& device,
                                        int64_t batch) {
  Capacity capacity;
  for (const LaunchShape& shape : kernel.shapes()) {
    capacity[shape.cluster] =
        device.multiprocessors - (shape.cluster > 2 ? device.multiprocessors / 11 : 0);
  }
  return kernel.launch(batch, capacity);
}

// For a step of all passes. Nothing if one does not fit.
std::optional<double> cycles_in(Schedule schedule, std::span<const Executable* const> passes,
                                Format product, const Properties& device, int64_t batch) {
  double cycles = 0;
  for (const Executable* pass : passes) {
    const Loop& loop = pass->program().loop;
    if (loop.stages.empty()) continue;
    if (schedule == Schedule::kPerStep) {
      cycles += cycles_per_step(loop, product, device, batch);
      continue;
    }
    const std::shared_ptr<const LoopKernel> kernel = pass->loop_kernel(schedule, product, device);
    const auto launch = kernel ? likely_launch(*kernel, device, batch) : std::nullopt;
    if (!launch) return std::nullopt;
    cycles += static_cast<double>(launch->cycles);
  }
  return cycles;
}

// The switches by which LibTorch lets cuDNN choose its algorithms that way.
bool wants_timing() {
  const at::Context& context = at::globalContext();
  return context.benchmarkCuDNN() && !context.deterministicCuDNN() &&
         !context.deterministicAlgorithms();
}

}  // namespace

std::optional<Schedule> choose_schedule(std::span<const Executable* const> passes, Schedule wanted,
                                        Format product, const Properties& device, int64_t batch) {
  const auto cycles = [&](Schedule schedule) {
    return cycles_in(schedule, passes, product, device, batch);
  };
  if (wanted != Schedule::kAuto) return cycles(wanted) ? std::optional(wanted) : std::nullopt;
  Schedule best = Schedule::kPerStep;
  std::optional<double> fewest = cycles(best);
  for (const Schedule schedule : {Schedule::kGrid, Schedule::kResident}) {
    const std::optional<double> own = cycles(schedule);
    if (own && wants_timing()) return wanted;
    if (own && own <= fewest) std::tie(best, fewest) = std::pair(schedule, own);
  }
  return best;
}

}  // namespace tenter::cuda
