// Runs a program over a whole sequence.
#pragma once

#include <span>

#include "cells/cpu/program.h"
#include "cells/loops/strided.h"

namespace tenter::cpu {

struct Arguments {
  int64_t steps = 0;
  int64_t batch = 0;
  std::span<const loops::Strided> slots;
  std::span<const double> scalars;
  // If not empty, how many steps each row has: the first of the run, or with padding_first its
  // last.
  std::span<const int64_t> lengths;
  bool padding_first = false;
  bool flush_denormals = false;
  bool is_prepared = false;  // See prepared_run.h.
};

// T is float or double. Reads the weights afresh: no version counter sees every write to them.
template <class T>
void run(const Program& program, const Arguments& arguments);

}  // namespace tenter::cpu
