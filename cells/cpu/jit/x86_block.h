// The loops and the instructions of one block.
#pragma once

#include "cells/cpu/jit/x86_cursors.h"

namespace tenter::cpu::jit {

// A base without a register has its pointer at rdi. Returns how many bytes the block uses from rsp,
// which is aligned for vectors. It changes all registers but `bases`, rdi, rsp, rbp, r14 and r15.
int emit_block(Assembler& assembler, const Block& block, const GeneralRegisters& bases);

}  // namespace tenter::cpu::jit
