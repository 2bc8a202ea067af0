// A tensor with a shape and a dtype but no storage. Every operation on it reaches the interception.
#pragma once

#include <ATen/core/Tensor.h>

namespace tenter::record {

// Lies above autograd and autocast, and LibTorch registers no kernel for it, so a fallback there
// sees each operator as the user called it.
inline constexpr c10::DispatchKey kRecordingKey = c10::DispatchKey::TESTING_ONLY_GenericMode;

// While one lives, this thread's operators on real tensors run as they would outside a step.
struct Unrecorded {
  c10::impl::ExcludeDispatchKeyGuard guard{kRecordingKey};
};

at::Tensor make_symbolic_tensor(at::IntArrayRef sizes, at::IntArrayRef strides, int64_t offset,
                                at::ScalarType dtype, at::Device device);

}  // namespace tenter::record
