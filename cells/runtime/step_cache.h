// The compiled steps of the whole process, by their recorded graphs.
#pragma once

#include <tenter/export.h>

#include <memory>

#include "cells/runtime/compiled_step.h"

namespace tenter::runtime {

// Beyond about this much, the steps that were used longest ago go.
inline constexpr size_t kStepCacheBytes = size_t{64} << 20U;

// Compares whole graphs, and not only their hashes.
TENTER_API std::shared_ptr<CompiledStep> find_compiled_step(const ir::Graph& recorded,
                                                            const ir::Signature& signature);

}  // namespace tenter::runtime
