// Rearrangements of a row that are made of views and cats.
#pragma once

#include <tenter/export.h>

#include "cells/ir/builder.h"

namespace tenter::ir {

Expr filled(Builder& builder, double number, int width);

// From [outer, inner] to [outer, length, inner]: the reverse of a reduction.
TENTER_API Expr spread(Expr value, Along along);
Expr narrow(Expr value, Along along, int first, int length);
TENTER_API Expr flip(Expr value, Along along);
// Each element takes the value of the one before it, and the first takes `number`.
Expr delay(Expr value, Along along, double number);

// Whether no two of its columns read the same one, but along an axis of stride 0. It errs only
// where axes interleave, as those of overlapping windows do.
TENTER_API bool has_transpose(const IndexMap& map);

// The transpose of a view: adds each column of `value` to the one that `map` names for it. The
// result has the columns from map.lowest() to map.highest(), with zeros in the gaps.
TENTER_API Expr transpose_view(Expr value, const IndexMap& map);

}  // namespace tenter::ir
