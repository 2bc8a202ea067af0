// The states of several layers as one, whose tensors are [layers * directions, batch, ...].
#pragma once

#include <ATen/ops/_unsafe_view.h>
#include <ATen/ops/stack.h>

#include "cells/layers/checks.h"
#include "cells/loops/plain_tensors.h"

namespace tenter::detail {

inline std::vector<State> unstack(const State& stacked, size_t count) {
  std::vector<std::vector<at::Tensor>> parts(count);
  for (const at::Tensor& tensor : stacked) {
    TORCH_CHECK_VALUE(
        tensor.defined() && tensor.dim() >= 2 && std::cmp_equal(tensor.size(0), count),
        "tenter: expected a state of shape [layers * directions = ", count,
        ", batch, width], but got ", shape_of(tensor), ".");
    for (size_t i = 0; const at::Tensor& part : tensor.unbind()) parts[i++].push_back(part);
  }
  return {parts.begin(), parts.end()};
}

// Whether nothing else could see a write to it.
inline bool has_one_holder(const at::Tensor& tensor) {
  return is_plain(tensor) && tensor.use_count() == 1 && tensor.storage().use_count() == 1;
}

inline State stack(const std::vector<State>& states) {
  std::vector<at::Tensor> stacked;
  for (size_t i = 0; i < states[0].size(); ++i) {
    // A copy would cost a GPU a launch, and a view could not be detached in place.
    if (const at::Tensor& only = states[0][i];
        states.size() == 1 && has_one_holder(only) && only.is_contiguous()) {
      at::DimVector sizes{1};
      sizes.append(only.sizes().begin(), only.sizes().end());
      stacked.push_back(at::_unsafe_view(only, sizes));
      continue;
    }
    std::vector<at::Tensor> parts;
    parts.reserve(states.size());
    for (const State& state : states) parts.push_back(state[i]);
    stacked.push_back(at::stack(parts));
  }
  return State(std::move(stacked));
}

}  // namespace tenter::detail
