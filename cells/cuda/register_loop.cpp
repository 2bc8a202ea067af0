#include "cells/cuda/register_loop.h"

#include <algorithm>
#include <memory>
#include <numeric>
#include <optional>
#include <set>

#include "cells/cuda/cuts.h"
#include "cells/cuda/program.h"
#include "cells/cuda/storage.h"
#include "cells/cuda/thread_builder.h"

namespace tenter::cuda {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

// Of the 255 that a thread can have. The rest are for its arithmetic.
constexpr int kMaxLiveRegisters = 170;
constexpr size_t kMaxPrograms = 8;
constexpr size_t kMaxCuts = 15;
constexpr NestId kNone = -1;

// What a step writes: an array at each step, or a state after the last.
struct Target {
  Load load;
  int index;
  bool is_state;
};

std::vector<Target> targets_of(const StepWork& step) {
  std::vector<Target> targets;
  targets.reserve(step.next_states.size() + step.outputs.size());
  for (int i = 0; const Load& next : step.next_states) targets.push_back({next, i++, true});
  for (const auto& [load, array] : step.outputs) targets.push_back({load, array, false});
  return targets;
}

// `owned` counts from column `first` of the target.
void write(ThreadBuilder& builder, const Target& target, int first, const OwnedColumns& owned) {
  for (const Column& own : owned.columns) {
    const Column column = own + first;
    const int value = target.is_state
                          ? builder.state(target.index, column)
                          : builder.value(target.load.from, column + target.load.offset);
    ThreadProgram& program = builder.program();
    (target.is_state ? program.last_states : program.outputs)
        .push_back({value, target.index, column, owned.copy});
  }
}

// The widest pieces into which all values that depend on the state can be cut.
int count_units(const StepWork& step) {
  int units = 0;
  std::vector<bool> is_recurrent;
  for (const Nest& nest : step.nests) {
    bool recurrent = nest.op == Op::kState;
    for (const Load& load : nest.loads) recurrent = recurrent || is_recurrent[load.from];
    is_recurrent.push_back(recurrent);
    if (recurrent && nest.width > 1) units = std::gcd(units, nest.width);
  }
  for (const Target& target : targets_of(step)) {
    if (target.load.width > 1) units = std::gcd(units, target.load.width);
  }
  return std::max(units, 1);
}

std::vector<ThreadProgram> plan_units(const StepWork& step) {
  SumOrders orders;
  ThreadBuilder builder(step, count_units(step), orders);
  for (const Target& target : targets_of(step)) {
    write(builder, target, 0, builder.unit_columns(target.load.width));
  }
  return {std::move(builder).finish()};
}

// By nest: where threads would find a column in different pieces of a cat.
std::vector<Cuts> find_wide_cuts(const StepWork& step) {
  std::vector<Cuts> cuts;
  for (const Nest& nest : step.nests) {
    const bool follows =
        nest.op == Op::kCat
            ? nest.index == 1 && nest.width > kMaxWindow
            : !is_reduction(nest.op) && std::ranges::all_of(nest.loads, [&](const Load& load) {
                return follows_cuts(nest, load) || cuts[load.from].empty();
              });
    cuts.push_back(follows ? find_cuts(nest, cuts) : Cuts());
    if (cuts.back().size() > kMaxCuts) throw NeedsStages();
  }
  return cuts;
}

// By nest: the longest reduction within a warp that it follows from and whose width it has. The
// threads that have the terms then compute the nest too.
std::vector<NestId> find_reductions_below(const StepWork& step, const Tilings& tilings) {
  const auto terms_of = [&](NestId id) { return id == kNone ? 0 : step.nests[id].loads[0].width; };
  std::vector<NestId> below;
  for (const Nest& nest : step.nests) {
    NestId found = kNone;
    for (const Load& load : nest.loads) {
      if (step.nests[load.from].width == nest.width &&
          terms_of(below[load.from]) > terms_of(found)) {
        found = below[load.from];
      }
    }
    if (is_reduction(nest.op)) {
      const auto tiling = tilings.find(nest.loads[0].width);
      if (tiling != tilings.end() && tiling->second.has_in_warp(nest.along)) {
        found = static_cast<NestId>(below.size());
      }
    }
    below.push_back(found);
  }
  return below;
}

std::vector<ThreadProgram> plan_channels(const StepWork& step, const Tilings& tilings,
                                         const std::vector<Cuts>& cuts) {
  SumOrders orders;
  std::map<int, ThreadBuilder, std::greater<>> builders;  // By width.
  const auto builder_for = [&](int width) -> ThreadBuilder& {
    Tiling tiling;
    if (tilings.contains(width)) {
      tiling = tilings.at(width);
    } else if (width > 1) {
      tiling.digits = {{Tiling::Digit::Kind::kRest, width, 1}};
    }
    ThreadBuilder& builder = builders.try_emplace(width, step, width, tiling, orders).first->second;
    if (builders.size() > kMaxPrograms) throw NeedsStages();
    return builder;
  };

  const std::vector<NestId> below = find_reductions_below(step, tilings);
  for (const Target& target : targets_of(step)) {
    const auto& [from, offset, width, strides] = target.load;
    Cuts ends = cuts_within(cuts[from], {offset, {{width, 1}}});
    if (below[from] != kNone && width == step.nests[from].width && ends.empty()) {
      const Nest& reduction = step.nests[below[from]];
      ThreadBuilder& builder = builder_for(reduction.loads[0].width);
      write(builder, target, 0, builder.tiled_columns(reduction.along));
      continue;
    }
    ends.insert(width);
    for (int first = 0; const int end : ends) {
      ThreadBuilder& builder = builder_for(end - first);
      write(builder, target, std::exchange(first, end), builder.tiled_columns());
    }
  }
  std::vector<ThreadProgram> programs;
  programs.reserve(builders.size());
  for (auto& [width, builder] : builders) programs.push_back(std::move(builder).finish());
  return programs;
}

// Cuts spare a thread the pieces that it does not need, but may go through a window.
std::vector<ThreadProgram> plan_channels(const StepWork& step, const Tilings& tilings) try {
  return plan_channels(step, tilings, find_wide_cuts(step));
} catch (const NeedsStages&) {
  return plan_channels(step, tilings, std::vector<Cuts>(step.nests.size()));
}

// Each exchange takes the first barrier that it can. Each value then comes as late as it can, which
// keeps it off the way to an earlier barrier.
void assign_sections(ThreadProgram& program, const std::vector<Array>& arrays) {
  constexpr int kBefore = ThreadProgram::kBeforeTheSteps;
  std::vector<int> earliest;
  const auto latest_of = [&](const std::vector<int>& values, int least) {
    for (const int value : values) least = std::max(least, earliest[value]);
    return least;
  };
  for (const Value& value : program.values) {
    const bool varies =
        value.op == Op::kState || (value.op == Op::kInput && arrays[value.index].per_step);
    int section = latest_of(value.inputs, varies ? 0 : kBefore);
    if (value.op == Op::kProduct) {
      Exchange& exchange = program.exchanges[value.index];
      exchange.barrier = latest_of(exchange.operands, 0);
      section = exchange.barrier + 1;
    }
    earliest.push_back(section);
    program.barriers = std::max(program.barriers, section);
  }

  std::vector<int>& sections = program.sections;
  sections.assign(earliest.size(), program.barriers);
  const auto need = [&](const std::vector<int>& values, int section) {
    for (const int value : values) sections[value] = std::min(sections[value], section);
  };
  for (const Exchange& exchange : program.exchanges) need(exchange.operands, exchange.barrier);
  for (auto id = std::ssize(sections) - 1; id >= 0; --id) {
    if (earliest[id] == kBefore) sections[id] = kBefore;
    need(program.values[id].inputs, sections[id]);
  }
}

void estimate_registers(ThreadProgram& program, const std::vector<Array>& arrays) {
  const std::vector<int>& sections = program.sections;
  std::vector<int> last_uses = sections;
  std::set<std::pair<int, std::vector<Column::Term>>> addresses;
  for (size_t id = 0; id < sections.size(); ++id) {
    for (const int input : program.values[id].inputs) {
      last_uses[input] = std::max(last_uses[input], sections[id]);
    }
  }
  for (const auto& [state, next] : program.updates) last_uses[next] = program.barriers;
  for (const ThreadProgram::Output& output : program.outputs) {
    if (arrays[output.target].per_step) {
      addresses.emplace(output.target, output.column.terms);
    } else {
      ++program.live_numbers;
    }
  }

  std::vector<int> crossing(program.barriers + 1);
  for (size_t id = 0; id < sections.size(); ++id) {
    const Value& value = program.values[id];
    if (sections[id] == ThreadProgram::kBeforeTheSteps) {
      program.live_numbers += last_uses[id] >= 0 && value.op != Op::kLiteral ? 1 : 0;
    } else if (value.op == Op::kState) {
      ++program.live_numbers;
    } else {
      for (int barrier = sections[id]; barrier < last_uses[id]; ++barrier) ++crossing[barrier];
      if (value.op != Op::kInput) continue;
      ++program.inputs;
      addresses.emplace(value.index, value.column.terms);
    }
  }
  program.live_numbers += program.inputs + std::ranges::max(crossing);
  program.live_addresses = static_cast<int>(addresses.size());
}

std::optional<std::vector<ThreadProgram>> plan_threads(const StepWork& step, const Tilings& tilings,
                                                       const std::vector<Array>& arrays) try {
  const bool has_products = std::ranges::count(step.nests, Op::kProduct, &Nest::op) > 0;
  std::vector<ThreadProgram> programs =
      has_products ? plan_units(step) : plan_channels(step, tilings);
  for (ThreadProgram& program : programs) {
    assign_sections(program, arrays);
    estimate_registers(program, arrays);
    if (program.registers(sizeof(float)) > kMaxLiveRegisters) return std::nullopt;
  }
  return programs;
} catch (const NeedsStages&) {
  return std::nullopt;
}

}  // namespace

void add_register_loop(Program& program, const StepWork& step, const Tilings& tilings,
                       const std::vector<RegisterLoop::StateArrays>& states) {
  auto threads = plan_threads(step, tilings, program.arrays);
  if (!threads) return;
  RegisterLoop loop{*std::move(threads), states};
  for (const ThreadProgram& thread : loop.threads) {
    for (const Value& value : thread.values) {
      if (is_elementwise(value.op)) program.operations.insert(value.op);
    }
  }
  if (!loop.has_exchanges()) {
    // The runner may give it a copy, which it could not do for an array that the loop writes.
    for (RegisterLoop::StateArrays& state : loop.states) {
      const Array last = program.arrays[state.last];
      state.resumed = static_cast<int>(program.arrays.size());
      program.arrays.push_back({last.slot, last.width, /*per_step=*/false});
    }
  }
  program.registers = std::make_shared<const RegisterLoop>(std::move(loop));
}

}  // namespace tenter::cuda
