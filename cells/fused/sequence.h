// A whole planned sequence as one node of the autograd graph.
#pragma once

#include <tuple>

#include "cells/fused/plan.h"

namespace tenter::fused {

std::tuple<at::Tensor, State> run_sequence(CallPlan plan);

}  // namespace tenter::fused
