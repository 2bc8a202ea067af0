#include "cells/cuda/executable.h"

#include <algorithm>

#include "cells/cuda/source.h"

namespace tenter::cuda {
namespace {

// Past this many turns on the multiprocessors, the batch is tall enough for cuBLAS to do better.
constexpr int64_t kMaxResidentWaves = 4;

}  // namespace

const Executable::Loaded& Executable::load(const std::shared_ptr<Device>& device,
                                           const Variant& variant) {
  const std::scoped_lock lock(mutex_);
  std::pair key(device, variant);
  if (const auto found = loaded_.find(key); found != loaded_.end()) return found->second;

  const Properties& properties = device->properties();
  Loaded loaded{&device->load(generate_source(program_, variant, properties)),
                LoopLayout(program_, variant.schedule, variant.product, properties)};
  if (variant.schedule != Schedule::kPerStep && !program_.loop.stages.empty()) {
    const int largest = variant.schedule == Schedule::kResident ? properties.max_cluster() : 1;
    for (int cluster = 1; cluster <= largest; cluster *= 2) {
      loaded.capacity[cluster] =
          loaded.kernels->capacity("loop", {.blocks = cluster,
                                            .threads = loaded.layout.threads(),
                                            .cluster = cluster,
                                            .shared_bytes = properties.shared_bytes});
    }
  }
  return loaded_.emplace(std::move(key), std::move(loaded)).first->second;
}

std::optional<Schedule> choose_schedule(std::span<const Program* const> programs, Schedule wanted,
                                        Format product, const Properties& device, int64_t batch) {
  // Never the grid: it waits to be the default until it has passed on real hardware.
  const Schedule tried = wanted == Schedule::kAuto ? Schedule::kResident : wanted;
  const bool suits = std::ranges::all_of(programs, [&](const Program* program) {
    const LoopLayout layout(*program, tried, product, device);
    return layout.fits() &&
           (wanted != Schedule::kAuto || batch <= kMaxResidentWaves * layout.resident_rows());
  });
  if (suits) return tried;
  return wanted == Schedule::kAuto ? std::optional(Schedule::kPerStep) : std::nullopt;
}

}  // namespace tenter::cuda
