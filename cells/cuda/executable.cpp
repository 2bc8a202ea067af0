#include "cells/cuda/executable.h"

#include <c10/util/StringUtil.h>

#include <algorithm>

#include "cells/cuda/source.h"

namespace tenter::cuda {
namespace {

// Past this many turns on the multiprocessors, the batch is tall enough for cuBLAS to do better.
constexpr int64_t kMaxResidentWaves = 4;

}  // namespace

std::shared_ptr<const Loaded> Executable::load(const std::shared_ptr<Device>& device,
                                               const Variant& variant,
                                               absl::FunctionRef<Trial(const Loaded&)> make_trial) {
  const std::scoped_lock lock(mutex_);
  const std::pair key(device, variant);
  if (const auto found = loaded_.find(key); found != loaded_.end()) {
    if (const auto* reason = std::get_if<Unavailable>(&found->second)) throw *reason;
    return std::get<0>(found->second);
  }
  if (device->is_capturing()) {
    throw UnavailableNow(
        "its kernels are still to be checked, which cannot be done inside the capture of a CUDA "
        "graph; make the same call once before the capture");
  }

  std::shared_ptr<const Loaded> loaded;
  try {
    device->beside_captures([&] {
      loaded = compile(*device, variant);
      const Fault fault = loaded->kernels->check([&] { return make_trial(*loaded); });
      if (!fault) return;
      throw Unavailable(c10::str("the ", variant.schedule,
                                 " kernels failed their first-use check: ", *fault,
                                 ". Please report this message to tenter, with the cell's step()"));
    });
  } catch (const UnavailableNow&) {
    throw;
  } catch (const Unavailable& reason) {
    loaded_.emplace(key, reason);
    throw;
  }
  loaded_.emplace(key, loaded);
  return loaded;
}

void Executable::retire(const std::shared_ptr<Device>& device, const Variant& variant,
                        const Unavailable& reason) {
  const std::scoped_lock lock(mutex_);
  loaded_.insert_or_assign({device, variant}, reason);
}

std::shared_ptr<const Loaded> Executable::compile(Device& device, const Variant& variant) const {
  const Properties& properties = device.properties();
  Loaded loaded{&device.load(generate_source(program_, variant, properties)), variant,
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
    if (!loaded.layout.launch(1, loaded.capacity)) {
      throw Unavailable(c10::str("the driver cannot run all blocks of the ", variant.schedule,
                                 " schedule at once, as happens under a share of MPS"));
    }
  }
  return std::make_shared<const Loaded>(std::move(loaded));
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
