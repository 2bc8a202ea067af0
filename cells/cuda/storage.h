// Which values the kernels store, so that a later stage reads them. All others are recomputed by
// each thread that needs one of their columns.
#pragma once

#include <vector>

#include "cells/loops/form.h"

namespace tenter::cuda {

// Whether a thread cannot compute one column of this nest on its own, nor a warp along with its
// row. Such a nest is stored by a loop of its own.
bool needs_own_loop(const loops::Nest& nest);

// Whether this load still works if the value that it reads has cuts.
bool follows_cuts(const loops::Nest& nest, const loops::Load& load);

// By nest. Sources and products lie in memory anyway, and are not marked.
std::vector<bool> choose_stored(const loops::Form& form);

}  // namespace tenter::cuda
