// A whole planned sequence as one node of the autograd graph.
#pragma once

#include <optional>
#include <tuple>

#include "cells/runtime/choice.h"

namespace tenter::runtime {

// Nothing if a GPU refuses its kernels after all. The plan then has an obstacle.
std::optional<std::tuple<at::Tensor, State>> run_sequence(CallPlan& plan);

}  // namespace tenter::runtime
