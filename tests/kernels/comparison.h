// Runs the kernels on guarded memory, and compares what they leave there.
#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "cells/cpu/programs.h"
#include "tests/kernels/call.h"
#include "tests/kernels/guarded_memory.h"

namespace tenter::testing {

// Turns machine code on or off while it lives.
class MachineCodeAllowed {
 public:
  explicit MachineCodeAllowed(bool allowed) { cpu::allow_machine_code(allowed); }
  MachineCodeAllowed(const MachineCodeAllowed&) = delete;
  MachineCodeAllowed& operator=(const MachineCodeAllowed&) = delete;
  ~MachineCodeAllowed() { cpu::allow_machine_code(before_); }

 private:
  bool before_ = cpu::uses_machine_code();
};

// These ask the processor, and not the library.
bool has_avx2();
bool has_avx512();

// Each that the processor runs, and first the interpreter's.
std::vector<cpu::CodeTarget> targets_for(int element_bytes);

// A call in float or double. It also sets the number of threads.
template <class T>
class GuardedCall {
 public:
  GuardedCall(const Step& step, const Call& call, Dice& dice);

  cpu::Arguments& arguments() { return arguments_; }
  std::vector<loops::Strided>& slots() { return slots_; }
  std::vector<Array> arrays() const;

 private:
  const Call& call_;
  std::vector<std::unique_ptr<GuardedMemory>> memory_;
  std::vector<loops::Strided> slots_;
  cpu::Arguments arguments_;
};

template <class T>
inline constexpr double kTolerance = sizeof(T) == sizeof(float) ? 1e-4 : 1e-11;

// Relative to the largest number of each array, or to 1, with NaN in the same places.
::testing::AssertionResult arrays_agree(const std::vector<Array>& actual,
                                        const std::vector<Array>& expected, double tolerance);

// Runs the program that `programs` has for the call.
template <class T>
::testing::AssertionResult gives_plain_result(cpu::Programs& programs, const Step& step,
                                              const Call& call, Dice& dice);

}  // namespace tenter::testing
