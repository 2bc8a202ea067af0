#pragma once

#include <string>

#include "cells/ir/graph.h"
#include "cells/ir/signature.h"

namespace tenter::ir {

// A line for each node, such as `%4 [64] = Mul %2 %3`.
std::string print(const Graph& graph);
// A line for each slot.
std::string print(const Signature& signature);
// As `offset + size:stride ...`.
std::string print(const IndexMap& map);

}  // namespace tenter::ir
