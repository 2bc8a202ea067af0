// Hands what a fused call has tapped to the receivers. See record/taps.h.
#pragma once

#include <optional>
#include <vector>

#include "cells/record/taps.h"
#include "cells/runtime/launch.h"

namespace tenter::runtime {

// The slots of the inputs whose gradients are the tapped ones.
std::vector<int> probes_of(const std::vector<record::Tap>& taps);

// `rows` are the outputs that follow the step's own.
void deliver_values(const Launch& launch, const std::vector<record::Tap>& taps,
                    at::TensorList rows);

// Puts the probes among `arguments`, which are by slot. If the call trains, they hang on an
// autograd node that hands their gradients over, and so does the tensor that this returns: its
// gradient is to be gradient_presence().
std::optional<at::Tensor> attach_probes(const Launch& launch, const std::vector<record::Tap>& taps,
                                        Tensors& arguments);

// [slots, steps]: 1 where a step gives that argument a gradient.
at::Tensor gradient_presence(const Launch& launch, const Tensors& gradients);

}  // namespace tenter::runtime
