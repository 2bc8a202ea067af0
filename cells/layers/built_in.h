#pragma once

#include <tenter/cell.h>

namespace tenter::detail {

// Whether it is the cell of a drop-in layer, or exactly one of the ready-made types.
bool is_built_in(const Cell& cell);

}  // namespace tenter::detail
