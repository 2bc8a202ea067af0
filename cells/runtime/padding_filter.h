// Drops what a custom backward has made of the zeros in the padding, in a stepwise call.
//
// Autograd does not know which gradients have rows, or on which axis, and to zero a part of a
// weight's would be worse than the fault. So this changes a gradient only if it has the shape of
// one that came in, and that one was zero just where the padding would be while this one is not.
#pragma once

#include <tenter/scan.h>

#include <vector>

namespace tenter::runtime {

struct PaddingFilter {
  Tensors operator()(Tensors outgoing, const Tensors& incoming) const;

  at::Tensor running;     // [batch]
  bool by_place = false;  // Each gradient that leaves belongs to the one that came in its place.
  // For each argument: whether its history leads to the step's input or state.
  std::vector<bool> follows_rows;
  // If not, the rows may be in an argument that is out of sight, and all the others be weights.
  bool trains_all_arguments = true;
};

}  // namespace tenter::runtime
