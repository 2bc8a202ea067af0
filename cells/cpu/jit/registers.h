// Which value of a block is in which vector register, as its operations run.
#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <vector>

#include "cells/cpu/jit/routine.h"

namespace tenter::cpu::jit {

class Registers {
 public:
  // Writes a register to one of the numbered places on the stack.
  using Spill = absl::FunctionRef<void(int from, int to)>;

  Registers(const Block& block, int count);

  std::optional<int> find(int value) const { return values_[value].in_register; }
  std::optional<int> on_stack(int value) const { return values_[value].on_stack; }
  int stack_places() const { return stack_places_; }

  // Whether no operation after the present one uses it.
  bool is_last_use(int value) const { return next_use(value) == kNever; }
  // Whether a value in memory will soon be used again, and a register is to spare until then.
  bool is_worth_loading(int value) const;

  // A register that the present operation does not read. If none is free, it is that of the value
  // which is needed last.
  int take(Spill spill);
  // Puts a value there in place of any other.
  void assign(int value, int to);
  // Frees what the present operation was the last to use, and goes on to the next.
  void advance();

 private:
  static constexpr int kNever = 1 << 28;
  struct Whereabouts {
    std::vector<int> uses;  // Those that are left, the last first.
    std::optional<int> in_register, on_stack;
  };

  int next_use(int value) const;
  // The higher, the better a register is to take.
  int dispensability(int index) const;
  bool is_in_memory(int value) const {
    return block_.operations[value].is_lazy() || on_stack(value);
  }

  const Block& block_;
  std::vector<Whereabouts> values_;
  std::vector<int> holders_;
  std::vector<int> free_places_;
  int stack_places_ = 0;
  int now_ = 0;
};

}  // namespace tenter::cpu::jit
