// Compares two runs of a user's backward code within one recording. Each run brings its numbers
// and tensors in anew, under other indices.
#pragma once

#include "cells/ir/builder.h"
#include "cells/record/recording.h"

namespace tenter::record {

bool compute_the_same(const ir::Graph& first, ir::Graph second, const Recording& recording);

// The work that gives `value` from the nodes before `first_node`, in an order that does not depend
// on what else was recorded.
ir::Graph work_behind(ir::Expr value, ir::NodeId first_node);

}  // namespace tenter::record
