// How a worker calls a compiled stage.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cells/cpu/instruction.h"

namespace tenter::cpu {

// Memory that a stage touches.
struct Base {
  enum class Kind : uint8_t { kScratch, kSlot, kWeight, kRowSum };

  Kind kind{};
  int index = 0;  // A Scope, a slot, or a position in one of the program's lists.

  bool is_scratch(Scope scope) const {
    return kind == Kind::kScratch && index == static_cast<int>(scope);
  }
  bool has_steps() const {
    return kind == Kind::kSlot || is_scratch(Scope::kChunk) || is_scratch(Scope::kNext);
  }
  bool moves() const { return has_steps() || is_scratch(Scope::kStep); }
  bool operator==(const Base&) const = default;
};

// Where a base is. The code moves it on, so it is ready for the next step after a call.
struct Pointer {
  void* data = nullptr;
  int64_t bytes_after_row = 0;
  int64_t bytes_after_step = 0;  // Beyond those of its rows.
};

// It takes a pointer for each base, and at least one row and one step.
using Entry = void (*)(Pointer* pointers, int64_t rows, int64_t steps);

struct MachineCode {
  std::shared_ptr<const void> memory;
  size_t bytes = 0;
  std::vector<Entry> entries;
};

}  // namespace tenter::cpu
