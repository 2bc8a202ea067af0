// Matrix products in a target's own format, whatever LibTorch's TF32 setting for matmul says.
//
// The drop-in layers follow the setting for RNNs. LibTorch can turn TF32 off for one thread, but on
// only for all, which would change other threads' results. So tenter asks cuBLAS for it directly.
#pragma once

#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <c10/core/DeviceGuard.h>

#include "cells/cuda/target.h"

namespace tenter::cuda {

// While it lives, ATen works on this device, and neither autograd nor autocast sees it.
class RawAccess {
 public:
  explicit RawAccess(at::Device device) : on_device_(device) {}

 private:
  c10::DeviceGuard on_device_;
  at::AutoDispatchBelowADInplaceOrView no_autograd_;
  c10::impl::ExcludeDispatchKeyGuard no_autocast_{c10::autocast_dispatch_keyset};
};

// result = left * right, or result += left * right. Call it under RawAccess.
void multiply(const Target& target, const at::Tensor& result, const at::Tensor& left,
              const at::Tensor& right, bool accumulate = false);

// at::mm, under the TF32 setting of `op` on any device that has one. So are all its derivatives.
at::Tensor mm_with_setting_of(at::Float32Op op, const at::Tensor& left, const at::Tensor& right);

// Whether mm_with_setting_of() is anything but at::mm for such an operand.
bool differs_from_matmul(at::Float32Op op, const at::Tensor& operand);

}  // namespace tenter::cuda
