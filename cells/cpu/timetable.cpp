#include "cells/cpu/timetable.h"

#include <algorithm>

#include "cells/cpu/compilable.h"
#include "cells/cpu/kernel_choice.h"
#include "cells/cpu/split.h"
#include "cells/cpu/stages.h"
#include "cells/cpu/sweeps.h"
#include "cells/passes/simplify.h"

namespace tenter::cpu {
namespace {

using ir::Level;
using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;
using passes::Phase;

// From here, a row takes long enough that nothing is gained by taking many at once.
constexpr int kWideRow = 1024;
// Machine code for more nests would not stay in any cache. Its offsets have 32 bits.
constexpr int kMostCompiledNests = 4096;
constexpr int64_t kMostCompiledColumns = int64_t{1} << 26U;

void choose_storage(const Form& form, std::vector<TimedNest>& nests) {
  for (NestId id = 0; id < form.size(); ++id) {
    const Nest& nest = form[id];
    if (is_sink(nest.op) || nest.op == Op::kVector) {
      nests[id].storage = Storage::kNone;
    } else if (nests[id].is_compiled) {
      if (has(nest.op, ir::kReadsSlot)) nests[id].storage = Storage::kSlot;
    } else if (nest.op == Op::kView && nest.loads[0].strides == loops::Ints{0} &&
               (nest.level != Level::kUniform || nest.width > kShortRow)) {
      nests[id].storage = Storage::kSplat;
    }
    for (const Load& load : reads_of(form, nest)) {
      Storage& storage = nests[load.from].storage;
      if (storage == Storage::kNone || (storage == Storage::kSplat && !is_dense(nest)))
        storage = Storage::kWhole;
    }
  }
}

// A value that is no wider than a product's is kept for many rows beside that anyway.
void find_wide_values(const Form& form, std::vector<TimedNest>& nests) {
  int narrow = kWideRow - 1;
  for (const ir::Weight& weight : form.weights)
    narrow = std::max({narrow, weight.rows, weight.columns()});
  for (NestId id = 0; id < form.size(); ++id) {
    nests[id].is_wide = form[id].width > narrow && nests[id].storage == Storage::kWhole &&
                        form[id].level != Level::kUniform;
  }
}

// Returns whether anything moved.
bool move_into_loop(Form& form, const std::vector<TimedNest>& nests) {
  bool moved = false;
  const auto settle = [&](Nest& nest) {
    // Outside the loop, two threads might add different steps to one row.
    const bool needs_loop = nest.op == Op::kAddOverSteps;
    for (const Load& load : nest.loads) {
      Phase& from = form.nests[load.from].phase;
      const bool is_misplaced = from < nest.phase || (needs_loop && from != Phase::kLoop);
      if (from > nest.phase || (nests[load.from].is_wide && is_misplaced)) {
        from = nest.phase = Phase::kLoop;
        moved = true;
      }
    }
  };
  // A move spreads both to readers and to inputs.
  for (Nest& nest : form.nests) settle(nest);
  for (NestId id = form.size() - 1; id >= 0; --id) settle(form.nests[id]);
  return moved;
}

void find_per_band(const Form& form, std::vector<TimedNest>& nests) {
  // After the loop, a value must have a row for each step.
  std::vector<bool> is_read_after(form.size());
  for (const Nest& nest : form.nests) {
    if (nest.phase != Phase::kAfter) continue;
    for (const Load& load : nest.loads) is_read_after[load.from] = true;
  }
  const auto stays = [&](const Load& load) {
    const Nest& from = form[load.from];
    return nests[load.from].per_band || from.phase == Phase::kSetup ||
           (from.op == Op::kConstant && nests[load.from].storage == Storage::kSlot);
  };
  for (NestId id = 0; id < form.size(); ++id) {
    const Nest& nest = form[id];
    nests[id].per_band = nest.phase == Phase::kLoop && nest.level == Level::kHoisted &&
                         nest.op != Op::kInput && !is_sink(nest.op) && !is_read_after[id] &&
                         std::ranges::all_of(nest.loads, stays);
  }
}

// All but those that lead to a nest that stays before the loop, or come from one that stays after.
void move_compiled_into_loop(Form& form, const std::vector<TimedNest>& nests) {
  std::vector<bool> is_read_before(form.size());
  for (NestId id = form.size() - 1; id >= 0; --id) {
    Nest& nest = form.nests[id];
    if (nest.phase != Phase::kBefore) continue;
    if (nests[id].is_compiled && nests[id].storage != Storage::kSlot && !is_read_before[id]) {
      nest.phase = Phase::kLoop;
    } else {
      for (const Load& load : nest.loads) is_read_before[load.from] = true;
    }
  }
  const auto comes_after = [&](const Load& load) { return form[load.from].phase == Phase::kAfter; };
  for (NestId id = 0; id < form.size(); ++id) {
    Nest& nest = form.nests[id];
    if (nest.phase == Phase::kAfter && nests[id].is_compiled &&
        std::ranges::none_of(nest.loads, comes_after)) {
      nest.phase = Phase::kLoop;
    }
  }
}

// The interpreter is quick with a wide value only if it may split all that touches it.
bool interprets_wide_values(const Timetable& timetable) {
  const auto is_wide = [&](const Load& load) { return timetable.nests[load.from].is_wide; };
  for (NestId id = 0; id < timetable.form.size(); ++id) {
    const Nest& nest = timetable.form[id];
    if (timetable.nests[id].is_compiled || has(nest.op, ir::kSource | ir::kSink)) continue;
    if (timetable.nests[id].is_wide || std::ranges::any_of(nest.loads, is_wide)) return true;
  }
  return false;
}

bool is_small_enough_to_compile(const Form& form) {
  int64_t columns = 0;
  for (const Nest& nest : form.nests) columns += int64_t{nest.width} * nest.along.length;
  return form.size() <= kMostCompiledNests && columns <= kMostCompiledColumns;
}

void place_in_phases(Timetable& timetable) {
  choose_storage(timetable.form, timetable.nests);
  find_wide_values(timetable.form, timetable.nests);
  move_compiled_into_loop(timetable.form, timetable.nests);
  while (move_into_loop(timetable.form, timetable.nests)) {
  }
}

std::optional<Timetable> compiled_timetable(const Form& form, const Variant& variant) {
  if (variant.target.set == InstructionSet::kNone || !is_small_enough_to_compile(form))
    return std::nullopt;
  Timetable timetable = choose_compiled(form, variant);
  place_in_phases(timetable);
  if (interprets_wide_values(timetable)) return std::nullopt;
  find_per_band(timetable.form, timetable.nests);
  group_into_sweeps(timetable);
  return timetable;
}

Timetable interpreted_timetable(Form form) {
  Timetable timetable{.form = std::move(form)};
  timetable.nests.resize(timetable.form.size());
  place_in_phases(timetable);
  timetable = split_wide_values(timetable);
  find_per_band(timetable.form, timetable.nests);
  timetable.groups = group_into_stages(timetable);
  return timetable;
}

}  // namespace

Timetable make_timetable(const ir::Graph& pass, const Variant& variant) {
  Form form = loops::make_form(passes::contract_gates(pass), takes_load);
  Partition partition = cut_into_parts(form, variant.parts);
  std::optional<Timetable> timetable = compiled_timetable(form, variant);
  if (!timetable) timetable = interpreted_timetable(std::move(form));
  timetable->partition = std::move(partition);
  return std::move(*timetable);
}

bool looks_up_table(const Form& form, const Nest& nest) {
  return nest.op == Op::kGather && form[nest.loads[0].from].op == Op::kVector;
}

std::span<const Load> reads_of(const Form& form, const Nest& nest) {
  const std::span<const Load> loads = nest.loads;
  if (nest.op == Op::kNext) return loads.first(1);
  return loads.subspan(looks_up_table(form, nest) ? 1 : 0);
}

}  // namespace tenter::cpu
