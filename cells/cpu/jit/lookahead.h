// What a routine asks for one step ahead. Rows of a few cache lines lie a whole batch apart from
// step to step, and each ends before the processor has seen a pattern in it.
#pragma once

#include <vector>

#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

// By base, the offset in bytes of each cache line. Most have none.
std::vector<std::vector<int>> lines_to_fetch_ahead(const Routine& routine, int element_bytes);

}  // namespace tenter::cpu::jit
