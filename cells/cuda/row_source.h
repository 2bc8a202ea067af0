// Row programs as CUDA functions.
#pragma once

#include <string>
#include <string_view>

#include "cells/cuda/program.h"

namespace tenter::cuda {

// A function for each operation of ir/ops.def that the program uses.
std::string operation_functions(const Program& program);

// The function `name(p, at)`. It refers to the types Array0... and Local0..., and to Params.
std::string row_function(std::string_view name, const RowProgram& rows, const Program& program,
                         bool in_loop);

}  // namespace tenter::cuda
