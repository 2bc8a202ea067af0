// From routines to code that the processor runs.
#pragma once

#include <optional>
#include <span>

#include "cells/cpu/code_target.h"
#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

// An entry for each routine, or nothing if the host refuses executable memory. The code is
// writable until it is complete, and only then executable.
std::optional<MachineCode> assemble(std::span<const Routine> routines, CodeTarget target);

}  // namespace tenter::cpu::jit
