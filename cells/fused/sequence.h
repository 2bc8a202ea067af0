// A whole recorded sequence as one node of the autograd graph.
#pragma once

#include <tuple>

#include "cells/record/recording.h"

namespace tenter::fused {

std::tuple<at::Tensor, State> run_sequence(record::Recording recording, const at::Tensor& x,
                                           const State& state);

}  // namespace tenter::fused
