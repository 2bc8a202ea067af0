// When each loop nest of a pass runs on the CPU.
//
// Hoisting a value out of the loop, or leaving it for after, keeps it for a whole chunk of steps.
// That pays for products and for short rows, but would push a wide value out of the cache. So a
// wide value never passes from one phase to another: all that touches it moves into the loop
// instead. Compiled nests all move into the loop where they can, since they fuse there.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cells/cpu/partition.h"
#include "cells/cpu/variant.h"
#include "cells/loops/form.h"

namespace tenter::cpu {

enum class Storage : uint8_t {
  kWhole,
  kSplat,  // One vector stands for a broadcast.
  kSlot,   // Machine code reads it where the caller has it.
  kNone,   // A sink, a table that stays in its slot, or a value that stays in registers.
};

struct TimedNest {
  Storage storage = Storage::kWhole;
  bool is_wide = false;   // Or a part of a wide value.
  bool per_band = false;  // It is in the loop, but the same at every step.
  // Nests that are split together share this number, which grows along the form. See split.h.
  int family = 0;
  int part = 0;
  bool is_compiled = false;
  int sweep = -1;  // Compiled nests that share their loops share this number. See sweeps.h.

  bool is_in_scratch() const { return storage == Storage::kWhole || storage == Storage::kSplat; }
};

// The nests of a Stage.
struct Group {
  passes::Phase phase;
  bool per_band;
  bool row_wise;
  std::vector<loops::NestId> nests;
};

struct Timetable {
  loops::Form form;
  std::vector<TimedNest> nests;
  std::vector<Group> groups;  // In running order.
  CodeTarget target;
  Partition partition;  // The form is that of one part.

  bool has_machine_code() const { return target.set != InstructionSet::kNone; }
};

Timetable make_timetable(const ir::Graph& pass, const Variant& variant);

// Whether it is a kGather that reads a slot, so that a large table is never copied.
bool looks_up_table(const loops::Form& form, const loops::Nest& nest);

// All loads but the state of a kNext and a table that is looked up in its slot.
std::span<const loops::Load> reads_of(const loops::Form& form, const loops::Nest& nest);

}  // namespace tenter::cpu
