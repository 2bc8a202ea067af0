#pragma once

#include <tenter/export.h>

#include <string>

#include "cells/ir/graph.h"
#include "cells/ir/signature.h"

namespace tenter::ir {

// A line for each node, such as `%4 [64] = Mul %2 %3`.
TENTER_API std::string print(const Graph& graph);
// A line for each slot.
TENTER_API std::string print(const Signature& signature);
// As `offset + size:stride ...`.
TENTER_API std::string print(const IndexMap& map);

}  // namespace tenter::ir
