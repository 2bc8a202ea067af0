#include "cells/cuda/executable.h"

#include <c10/util/StringUtil.h>

#include <bit>

#include "cells/cuda/source.h"

namespace tenter::cuda {

std::shared_ptr<const LoopKernel> Executable::loop_kernel(Schedule schedule, Format product,
                                                          const Properties& device) const {
  const std::scoped_lock lock(kernels_mutex_);
  const std::tuple key(schedule, product, device);
  if (const auto found = loop_kernels_.find(key); found != loop_kernels_.end())
    return found->second;
  return loop_kernels_[key] = make_loop_kernel(program_, schedule, product, device);
}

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

std::optional<Schedule> Executable::quickest(const std::shared_ptr<Device>& device,
                                             const Variant& variant, int64_t batch,
                                             absl::FunctionRef<Schedule()> time) {
  const std::scoped_lock lock(mutex_);
  const std::tuple key(device, variant, std::bit_ceil<uint64_t>(batch));
  if (!quickest_.contains(key)) {
    if (device->is_capturing()) return std::nullopt;
    device->beside_captures([&] { quickest_.emplace(key, time()); });
  }
  return quickest_.at(key);
}

std::shared_ptr<const Loaded> Executable::compile(Device& device, const Variant& variant) const {
  const Properties& properties = device.properties();
  Loaded loaded{.variant = variant};
  if (variant.schedule != Schedule::kPerStep && !program_.loop.stages.empty()) {
    loaded.loop = loop_kernel(variant.schedule, variant.product, properties);
    // A backward pass other than the likely one may need more.
    if (!loaded.loop) {
      throw Unavailable(c10::str("the GPU cannot hold the ", variant.schedule, " schedule"));
    }
  }
  loaded.kernels = &device.load(generate_source(program_, variant, properties));
  if (loaded.loop) {
    for (const LaunchShape& shape : loaded.loop->shapes()) {
      loaded.capacity[shape.cluster] = loaded.kernels->capacity("loop", shape);
    }
    if (!loaded.launch(1)) {
      throw Unavailable(c10::str("the driver cannot run all blocks of the ", variant.schedule,
                                 " schedule at once, as happens under a share of MPS"));
    }
  }
  return std::make_shared<const Loaded>(std::move(loaded));
}

}  // namespace tenter::cuda
