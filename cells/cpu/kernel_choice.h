// Which kernel runs a loop nest, and so which loads a nest may have.
#pragma once

#include "cells/cpu/instruction.h"
#include "cells/loops/form.h"

namespace tenter::cpu {

// A row this short that the whole call shares costs little cache, and is quicker to read in full.
inline constexpr int kShortRow = 256;

// A loops::TakesLoad.
bool takes_load(const loops::Nest& nest, const loops::Load& load, const loops::Nest& from);

// For a kSum or kMax of one reduced axis.
bool has_reduction_kernel(const loops::Nest& nest);

// Whether it is element-wise, and each load reads neighbouring columns.
bool is_dense(const loops::Nest& nest);

// Whether `load` gives each column of an element-wise nest the one at the same distance from its
// offset, and the kernel reads that before it writes there.
bool can_overwrite(const loops::Nest& nest, const loops::Load& load);

// How many columns its kernel may write, padding included.
int64_t written_width(const loops::Nest& nest);

// Sets the kernel and the loops of an instruction that has its places. Not for a kCat.
void choose_kernel(const loops::Nest& nest, Instruction& instruction);

}  // namespace tenter::cpu
