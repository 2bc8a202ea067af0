// A program that is set up once and then run again and again, on the calling thread.
#pragma once

#include <memory>

#include "cells/cpu/programs.h"

namespace tenter::cpu {

class PreparedRun {
 public:
  // Packs the weights now. `arguments.steps` is the most that a run will take. What the
  // arguments point to must outlive the result; the slots may change between runs.
  template <class T>
  static std::unique_ptr<PreparedRun> prepare(Programs& programs, Arguments arguments);

  virtual ~PreparedRun() = default;

  // None of these allocates. Between runs, it may keep the states to itself, so their slots are
  // read and written only on request. A state's first and last slot must be the same memory.
  virtual void run(int64_t steps) = 0;
  virtual void load_states() = 0;
  virtual void store_states() = 0;
};

}  // namespace tenter::cpu
