// A kernel does not branch on the piece of a cat that a column lies in. It cuts its loops where the
// pieces meet, which takes loads that keep the columns in order.
#pragma once

#include <set>
#include <span>

#include "cells/loops/form.h"

namespace tenter::cuda {

// The columns, past the first, at which a value goes on in another piece of some cat below it.
using Cuts = std::set<int>;

inline bool is_reduction(ir::Op op) { return op == ir::Op::kSum || op == ir::Op::kMax; }

// Which column of `load.from` each turn of the nest's loops reads.
ir::IndexMap map_of(const loops::Nest& nest, const loops::Load& load);

// Those within the columns that `map` reads, counted from the lowest of them.
Cuts cuts_within(const Cuts& cuts, const ir::IndexMap& map);

// Of a nest's value, or of its terms if it is a reduction. `earlier` has those of the other nests.
Cuts find_cuts(const loops::Nest& nest, std::span<const Cuts> earlier);

}  // namespace tenter::cuda
