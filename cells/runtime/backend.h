// All that a launch knows of the CPU and of CUDA.
#pragma once

#include <string>

#include "cells/loops/slot_tensors.h"
#include "cells/runtime/launch.h"

namespace tenter::runtime {

class Backend {
 public:
  virtual ~Backend() = default;

  // Does now whatever could fail when the pass first runs.
  virtual void prepare(const Launch& launch, const Pass& pass) const = 0;
  // `lengths` count from step 0 of the slots, and may be undefined.
  virtual void run(const Launch& launch, const Pass& pass, const SlotTensors& slots, Steps steps,
                   const at::Tensor& lengths) const = 0;
  // Runs `forward` over all `steps` and then `backward`, with the saved values in memory of its
  // own. It does nothing, and returns false, unless that is quicker.
  virtual bool run_round_trip(const Launch& /*launch*/, const Pass& /*forward*/,
                              const Pass& /*backward*/, const SlotTensors& /*slots*/,
                              Steps /*steps*/) const {
    return false;
  }
  // For people to read.
  virtual std::string code(const Launch& launch, const Pass& pass) const = 0;
};

const Backend& backend_of(const Launch& launch);

}  // namespace tenter::runtime
