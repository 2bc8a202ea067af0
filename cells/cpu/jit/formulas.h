// The formulas of ir/ops.def, as operations of a block.
#pragma once

#include <optional>
#include <span>

#include "cells/cpu/jit/block_builder.h"
#include "cells/ir/op.h"

namespace tenter::cpu::jit {

// How many operations an element-wise one becomes, unless it needs what only the interpreter has.
std::optional<int> formula_size(ir::Op op, CodeTarget target);

// Whether a kPowNumber with this exponent has a formula. Its second input must be that constant.
bool has_shortcut(double exponent);

// One of the inputs must have a block.
Value apply_formula(ir::Op op, std::span<const Value> inputs);

}  // namespace tenter::cpu::jit
