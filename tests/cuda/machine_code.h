// Counts what the loop over the steps holds, in the machine code of a kernel.
#pragma once

#include <string>
#include <vector>

namespace tenter::testing {

// Each instruction counts once, whichever branch or inner loop it is in.
struct LoopCounts {
  int instructions = 0;
  // All but arithmetic on real numbers, memory accesses, shuffles, barriers and branches.
  int integer_instructions = 0;
  int barriers = 0;  // Waits for a block or a cluster.
  int gpu_fences = 0;
  int spills = 0;
  int global_loads = 0;
  int invariant_loads = 0;  // Global ones, whose address is the same in every turn.
  int wide_sends = 0;       // Of 16 bytes, to a block of the cluster.
};

// Whether the build has found nvdisasm.
bool can_disassemble();

// For each outermost loop of `tenter_loop` that multiplies real numbers and stores to global
// memory.
std::vector<LoopCounts> count_step_loops(const std::string& cubin);

}  // namespace tenter::testing
