// The tensors of one call, as both back ends take them.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "cells/loops/strided.h"

namespace tenter {

// Steps begin to end - 1 of a sequence, taken in that order or in reverse.
struct Steps {
  int64_t begin = 0;
  int64_t end = 0;
  bool reverse = false;

  int64_t count() const { return end - begin; }
  // `taken` of them, after the first `skipped` in running order.
  Steps part(int64_t skipped, int64_t taken) const {
    const int64_t first = reverse ? end - skipped - taken : begin + skipped;
    return {first, first + taken, reverse};
  }
};

struct SlotTensors {
  // By slot; undefined where a pass has no use for one. Only those of rank 3 have steps.
  std::vector<at::Tensor> tensors;
  int64_t batch = 0;
  at::Device device = at::kCPU;
};

// With its step 0 at the first of `steps` to run.
inline loops::Strided strided(const at::Tensor& tensor, Steps steps = {}) {
  if (!tensor.defined()) return {};
  const auto stride = [&](int64_t from_end) {
    return tensor.dim() >= from_end ? tensor.stride(-from_end) : 0;
  };
  const int64_t first = steps.reverse ? steps.end - 1 : steps.begin;
  // Sources are only read, and mutable_data_ptr() would unshare a copy-on-write tensor.
  auto* data = static_cast<char*>(const_cast<void*>(tensor.const_data_ptr()));
  return {data + (first * stride(3) * tensor.element_size()),
          steps.reverse ? -stride(3) : stride(3), stride(2), stride(1)};
}

}  // namespace tenter
