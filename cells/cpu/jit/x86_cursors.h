// Which general registers hold the addresses of a routine.
//
// A pointer that moves in memory from step to step holds up the loads that follow it, which cost a
// small cell a quarter of its time. So bases stay in registers for the whole routine where they
// fit.
#pragma once

#include <optional>
#include <vector>

#include "cells/cpu/jit/x86_assembler.h"

namespace tenter::cpu::jit {

using GeneralRegisters = std::vector<std::optional<Xbyak::Reg64>>;

// By base. The others stay among the pointers.
GeneralRegisters registers_of_bases(const Routine& routine);

// By cursor. One may have the register of its base, which it must leave as it found it.
GeneralRegisters registers_of_cursors(const Block& block, const GeneralRegisters& bases);

}  // namespace tenter::cpu::jit
