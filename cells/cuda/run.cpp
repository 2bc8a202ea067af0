#include "cells/cuda/run.h"

#include "cells/cuda/first_use_check.h"
#include "cells/cuda/multiply.h"
#include "cells/cuda/runner.h"

namespace tenter::cuda {

std::shared_ptr<const Loaded> prepare(Executable& executable, const Target& target,
                                      at::Device device, std::span<const at::ScalarType> dtypes,
                                      std::span<const double> scalars) {
  const RawAccess raw(device);
  Variant variant{target.schedule, target.product};
  for (const Array& array : executable.program().arrays) {
    if (array.slot != Array::kScratch) {
      variant.arrays.push_back(format_of(dtypes[array.slot]));
    } else {
      variant.arrays.push_back((array.for_product ? tensor_format : real_format)(target.product));
    }
  }
  try {
    return executable.load(target.device, variant, [&](const Loaded& loaded) {
      return make_trial(executable, loaded, target, device, dtypes, scalars);
    });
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
      prepare(executable, target, slots.device, dtypes, scalars);

  const RawAccess raw(slots.device);
  std::optional<LoopLaunch> one_kernel;
  if (!loaded->capacity.empty()) one_kernel = loaded->layout.launch(slots.batch, loaded->capacity);
  try {
    run_loaded(executable.program(), *loaded, one_kernel, target, slots, scalars, steps);
  } catch (const UnavailableNow&) {
    throw;
  } catch (const Unavailable& refusal) {
    executable.retire(target.device, loaded->variant, refusal);
    throw;
  }
}

}  // namespace tenter::cuda
