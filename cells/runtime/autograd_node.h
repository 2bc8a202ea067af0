// A whole fused sequence as one node of the autograd graph.
#pragma once

#include <optional>

#include "cells/runtime/choice.h"

namespace tenter::runtime {

// Nothing if a GPU refuses its kernels after all, or they cannot hold the call's integers. The
// choice then has an obstacle.
std::optional<Scanned> run_fused(Choice& choice);

}  // namespace tenter::runtime
