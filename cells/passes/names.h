// The passes speak of graphs in every line, and so by their short names.
#pragma once

#include <vector>

#include "cells/ir/builder.h"
#include "cells/ir/signature.h"

namespace tenter::passes {

// NOLINTBEGIN(misc-unused-using-decls)
using ir::Builder, ir::Expr, ir::Rewriter;
using ir::Graph, ir::kNoNode, ir::Level, ir::Node, ir::NodeId, ir::Op, ir::Signature, ir::Weight;
// NOLINTEND(misc-unused-using-decls)

// One flag for each port of a signature.
using SlotSet = std::vector<bool>;

}  // namespace tenter::passes
