// A thread program as a CUDA struct, whose members the compiler keeps in registers.
#pragma once

#include <string>
#include <string_view>

#include "cells/cuda/program.h"
#include "cells/cuda/register_loop.h"

namespace tenter::cuda {

// It refers to the types Array0... and to Params, and loads its inputs `ahead` steps early. It has
//   enter(p, owner), leave(p, owner)  for before and after the steps;
//   compute0(slot)...                 the arithmetic of each section, which reads result0... and
//                                     sets operand0... The last also moves the states on;
//   access0(p, slot, more)...         which store what that gave, and refill the slot if `more`;
//   prefetcher                        for a kernel that wants its inputs in the cache early.
std::string thread_struct(std::string_view name, const ThreadProgram& thread,
                          const Program& program, int ahead);

}  // namespace tenter::cuda
