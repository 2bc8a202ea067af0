#include "cells/cuda/driver/card.h"

#include <c10/util/StringUtil.h>
#include <torch/version.h>

#include <array>

#include "cells/cuda/driver/api.h"
#include "cells/cuda/driver/library.h"

namespace tenter::cuda {

Card::Card(int index) : index(index) {
  CUdevice device = 0;
  TENTER_CUDA(cuInit, 0);
  TENTER_CUDA(cuDeviceGet, &device, index);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    TENTER_CUDA(cuDeviceGetAttribute, &value, which, device);
    return value;
  };
  properties = {.capability = (10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)) +
                              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                .cooperative = attribute(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) != 0};

  std::array<char, 256> name{};
  int version = 0;
  CUuuid id{};
  TENTER_CUDA(cuDeviceGetName, name.data(), name.size() - 1, device);
  TENTER_CUDA(cuDriverGetVersion, &version);
  TENTER_CUDA(cuDeviceGetUuid_v2, &id, device);
  // Many drivers share a version of CUDA. Only the library's name tells them apart.
  description =
      c10::str(name.data(), ", sm_", properties.capability, ", ",
               file_of(driver().cuInit).filename().string(), " for CUDA ", version / 1000, ".",
               version % 1000 / 10, ", LibTorch " TORCH_VERSION, ", tenter " TENTER_VERSION);
  uuid.assign(std::begin(id.bytes), std::end(id.bytes));
  TENTER_CUDA(cuDevicePrimaryCtxRetain, &context, device);
}

}  // namespace tenter::cuda
