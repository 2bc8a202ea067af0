#include "cells/cuda/target.h"

#include <c10/core/impl/VirtualGuardImpl.h>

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

}  // namespace

bool allows_tf32(at::Float32Op op) {
  const at::Context& context = at::globalContext();
  // Without cuDNN, the stock layers are made of matrix products.
  if (!context.userEnabledCuDNN()) op = at::Float32Op::MATMUL;
  if (op == at::Float32Op::MATMUL && at::NoTF32Guard::should_disable_tf32()) return false;
  return context.float32Precision(at::Float32Backend::CUDA, op) == at::Float32Precision::TF32;
}

bool serves(c10::Device device) {
  return device.is_cuda() || (device.is_cpu() && stand_in != nullptr);
}

bool is_capturing(c10::Device device) try {
  if (!device.is_cuda()) return false;
  // That of torch.Generator("cuda") has no index.
  if (!device.has_index()) device = c10::impl::VirtualGuardImpl(device.type()).getDevice();
  return open_gpu(device.index())->is_capturing();
} catch (const Unavailable&) {
  return false;
}

Target find_target(c10::Device device, at::ScalarType dtype, at::Float32Op op) {
  Target target = device.is_cuda() ? Target{open_gpu(device.index())} : *stand_in;
  const int capability = target.device->properties().capability;
  if (capability < kMinCapability) {
    throw Unavailable(c10::str(device, " has compute capability ", capability / 10, ".",
                               capability % 10, ", and fusion needs 7.5"));
  }
  target.product =
      dtype == at::kFloat && capability >= 80 && allows_tf32(op) ? Format::kTf32 : format_of(dtype);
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
