#include "cells/cuda/target.h"

#include <ATen/Context.h>

#include <algorithm>
#include <array>
#include <ostream>
#include <utility>

namespace tenter {

std::ostream& operator<<(std::ostream& stream, Schedule schedule) {
  return stream << std::array{"auto", "per step", "resident", "grid"}.at(
             static_cast<size_t>(schedule));
}

namespace cuda {
namespace {

thread_local const Target* stand_in = nullptr;

constexpr int kMinCapability = 75;
// By Format.
constexpr std::array kDtypes{at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kFloat};

bool allows_tf32() {
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
}

}  // namespace

bool serves(c10::Device device) {
  return device.is_cuda() || (device.is_cpu() && stand_in != nullptr);
}

Target find_target(c10::Device device, at::ScalarType dtype) {
  Target target = device.is_cuda() ? Target{open_gpu(device.index())} : *stand_in;
  const int capability = target.device->properties().capability;
  if (capability < kMinCapability) {
    throw Unavailable(c10::str(device, " has compute capability ", capability / 10, ".",
                               capability % 10, ", and fusion needs 7.5"));
  }
  target.product =
      dtype == at::kFloat && capability >= 80 && allows_tf32() ? Format::kTf32 : format_of(dtype);
  return target;
}

Format format_of(at::ScalarType dtype) {
  const auto index = std::ranges::find(kDtypes, dtype) - kDtypes.begin();
  TORCH_INTERNAL_ASSERT(index < std::ssize(kDtypes), "no kernel reads ", dtype);
  return static_cast<Format>(index);
}

at::ScalarType dtype_of(Format format) { return kDtypes[static_cast<size_t>(format)]; }

StandIn::StandIn(Target target)
    : target_(std::move(target)), outer_(std::exchange(stand_in, &target_)) {}

StandIn::~StandIn() { stand_in = outer_; }

}  // namespace cuda
}  // namespace tenter
