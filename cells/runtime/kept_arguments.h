// Keeps a call's arguments for backward, so that whatever a plain loop lets the user do to them in
// between is harmless here too. The loop saves its intermediate values, where backward recomputes
// them from arguments that the loop has no more use for.
#pragma once

#include <ATen/core/Tensor.h>

#include <vector>

#include "cells/runtime/launch.h"

namespace tenter::runtime {

// The weights that only a second derivative reads. They are too large to copy on that chance.
class UnreadWeights {
 public:
  void add(const at::Tensor& argument);
  // Throws if one has been written to since.
  void expect_unchanged() const;

 private:
  std::vector<std::pair<c10::VariableVersion, uint32_t>> versions_;
};

// `arguments` are by slot. Replaces each by a tensor with its values and history, which set_data()
// cannot reach. That is a copy, unless the loop would have saved it too or it is one of those
// weights.
UnreadWeights protect_arguments(const Launch& launch, Tensors& arguments);

}  // namespace tenter::runtime
