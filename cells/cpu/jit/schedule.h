// Interleaves the chains of a block. A processor looks only so far ahead, and one long chain after
// another leaves it waiting.
#pragma once

#include "cells/cpu/code_target.h"
#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

// Changes `block.order`, which comes as the operations were built.
void schedule(Block& block, CodeTarget target);

}  // namespace tenter::cpu::jit
