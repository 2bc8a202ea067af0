// Which tensors a backward pass from some results would give a gradient.
#pragma once

#include <ATen/core/Tensor.h>
#include <torch/csrc/autograd/edge.h>

#include <vector>

namespace tenter::detail {

class BackwardReach {
 public:
  // Before the call. Only those that need a gradient count.
  explicit BackwardReach(const std::vector<at::Tensor>& targets);

  // For each target. The walk ends at the targets.
  std::vector<bool> from(const std::vector<at::Tensor>& results) const;

 private:
  std::vector<torch::autograd::Edge> edges_;
};

}  // namespace tenter::detail
