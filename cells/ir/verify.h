#pragma once

#include <tenter/export.h>

#include "cells/ir/graph.h"

namespace tenter::ir {

// Throws std::logic_error, with the printed graph, if a node does not fit its inputs.
TENTER_API void verify(const Graph& graph);

}  // namespace tenter::ir
