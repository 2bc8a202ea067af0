// Row programs as CUDA functions.
#pragma once

#include <string>
#include <string_view>

#include "cells/cuda/loop_layout.h"

namespace tenter::cuda {

const char* type_of(Format format);

// Of a scalar, a literal, an iota at `column`, or an element-wise operation on v0, v1 and so on.
std::string arithmetic_of(const Value& value, std::string_view column);

// A function for each operation of ir/ops.def that the program uses.
std::string operation_functions(const Program& program);

// The function run_`name`(p, at). It refers to the types Array0... and Local0..., and to Params.
std::string row_function(std::string_view name, const RowProgram& rows, const Program& program,
                         bool in_loop);

// The types Local0..., and the loop's row functions: enter, head, stage0..., turn and leave.
std::string stage_functions(const Program& program, const LoopLayout& layout);

}  // namespace tenter::cuda
