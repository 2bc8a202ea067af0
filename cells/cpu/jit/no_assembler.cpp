// For processors other than x86-64.
#include "cells/cpu/jit/assemble.h"

namespace tenter::cpu::jit {

std::optional<MachineCode> assemble(std::span<const Routine> /*routines*/, CodeTarget /*target*/) {
  return std::nullopt;
}

}  // namespace tenter::cpu::jit
