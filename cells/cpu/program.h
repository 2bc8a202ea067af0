// A pass lowered for the CPU: machine code and instructions, on columns of a few scratch matrices.
// Beyond its variant, it does not depend on dtype, instruction set, batch size or length.
#pragma once

#include <tenter/export.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "cells/cpu/instruction.h"
#include "cells/cpu/machine_code.h"
#include "cells/cpu/partition.h"
#include "cells/cpu/variant.h"
#include "cells/passes/phases.h"

namespace tenter::cpu {

struct Stage {
  // If so, it can take its rows in any grouping. If not, it is one product, source or sink.
  bool row_wise = false;
  bool only_kernels = false;  // No instruction has kNoKernel.
  int64_t work = 0;           // How many elements it goes through for each row.
  std::vector<Instruction> instructions;

  // A compiled stage is row-wise, and has these in place of instructions.
  Entry entry = nullptr;
  std::vector<Base> bases;
  int first_pointer = 0;  // The bases of all stages are numbered through.
  bool sums_rows = false;
};

struct ProductWeight {
  ir::Weight weight;
  bool is_unrolled = false;  // Machine code reads it, as one strip.
};

// Some neighbouring columns of a slot.
struct SlotColumns {
  int slot;
  int first;
  int width;
};

struct State {
  Place place;  // In Scope::kStep if it is updated in place, else in kChunk.
  SlotColumns first;
  SlotColumns last;
};

// The destination of a kAddAtIndex.
struct Table {
  int slot;
  ir::Along along;
};

struct Program {
  std::array<std::vector<Stage>, passes::kPhases> phases;
  // What the loop needs of each row's constants. It runs before a band of rows takes its first
  // step.
  std::vector<Stage> per_band;
  std::array<int64_t, kScopes> columns{};
  bool has_wide_values = false;  // See timetable.h.
  Partition partition;           // All else is for one part.
  CodeTarget target;
  MachineCode machine_code;
  int pointers = 0;
  std::vector<State> states;
  std::vector<SlotColumns> stores;

  // What the `index` of these instructions counts.
  std::vector<ProductWeight> weights;   // kProduct
  std::vector<ir::Weight> weight_sums;  // kAddOuter
  std::vector<SlotColumns> row_sums;    // kAddOverRows
  std::vector<Table> tables;            // kAddAtIndex

  const std::vector<Stage>& stages(passes::Phase phase) const {
    return phases[static_cast<size_t>(phase)];
  }
  int64_t width(Scope scope) const { return columns[static_cast<size_t>(scope)]; }
};

// `pass` has been through passes::keep_only_values(). Where the host refuses executable memory, all
// is interpreted.
TENTER_API Program lower(const ir::Graph& pass, const Variant& variant = {});

// The loops that lower() makes its instructions from when all is interpreted, as text.
TENTER_API std::string code_of(const ir::Graph& pass);

}  // namespace tenter::cpu
