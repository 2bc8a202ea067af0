// What a cell of a stream is recorded on.
#pragma once

#include <tenter/cell.h>
#include <tenter/stream.h>

#include "cells/layers/checks.h"

namespace tenter::detail {

// One step of zeros, from the first state. Finds the input's width if the options have none.
CellSequence first_step(Cell& cell, const StreamOptions& options, at::ScalarType dtype);

}  // namespace tenter::detail
