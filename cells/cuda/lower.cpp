// Cuts the loop form into stages, and says where the values that pass between them lie.
#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <tuple>

#include "cells/cuda/cuts.h"
#include "cells/cuda/program.h"
#include "cells/cuda/register_goal.h"
#include "cells/cuda/register_loop.h"
#include "cells/cuda/storage.h"
#include "cells/ir/builder.h"

namespace tenter::cuda {
namespace {

using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;
using loops::Phase;

// A kernel takes 32 KiB of parameters: 32 bytes for each tensor, and 8 for each scalar.
constexpr size_t kMaxParameters = 1000;
constexpr int kMaxNodes = 2000;
constexpr NestId kAbsent = -1;

// A stage: the one that has `depth` others of its phase before it.
struct When {
  Phase phase = Phase::kSetup;
  int depth = 0;
  auto operator<=>(const When&) const = default;
};
constexpr When kFirstOnAllRows{Phase::kBefore, 0};
constexpr When kLoopHead{Phase::kLoop, 0};

struct Destination {
  Load load;
  Access access;
  bool is_home = false;  // Of a stored nest, which this stage therefore computes.
};

// An addend costs nothing in the row program that reads the product, and there it keeps its
// precision.
ir::Graph without_addends(const ir::Graph& graph) {
  return prune(ir::Rewriter::run(graph, [&](ir::Rewriter& to, ir::NodeId id) -> ir::Expr {
    const ir::Node& node = graph[id];
    if (node.op != Op::kProduct || node.inputs.size() == 1) return {};
    return to.builder().product(to[node.inputs[0]], graph.weights[node.index]) + to[node.inputs[1]];
  }));
}

NestId append(RowWork& work, Nest nest) {
  work.nests.push_back(std::move(nest));
  return static_cast<NestId>(work.nests.size()) - 1;
}

class Lowering {
 public:
  // With `goal`, it tries for a register loop, and keeps out of the loop what would prevent one.
  explicit Lowering(const ir::Graph& graph, std::optional<RegisterGoal> goal = std::nullopt)
      : form_(loops::make_form(graph, [](const Nest&, const Load&, const Nest&) { return true; })),
        goal_(std::move(goal)),
        stored_(choose_stored(form_)),
        times_(form_.size()),
        homes_(form_.size()) {}

  Program run() && {
    if (goal_) store_lookups(form_, stored_);
    for (NestId id = 0; id < form_.size(); ++id) place(id);
    for (const Nest& nest : form_.nests) place_sum(nest);
    // Backwards, because a stage may ask earlier ones to keep values for it.
    program_.after = stages(Phase::kAfter);
    if (!next_states_.empty()) build_loop();
    if (goal_) add_register_loop(program_, whole_step(), goal_->tilings, state_arrays_);
    program_.before = stages(Phase::kBefore);
    program_.setup = stages(Phase::kSetup);
    return std::move(program_);
  }

 private:
  Access add_array(Array array) {
    program_.arrays.push_back(array);
    return {.index = static_cast<int>(program_.arrays.size()) - 1};
  }

  Access add_local(LocalValue::Role role, int width) {
    program_.locals.push_back({role, width});
    return {.local = true, .index = static_cast<int>(program_.locals.size()) - 1};
  }

  Load all_of(NestId id) const { return {id, 0, form_[id].width}; }

  // The array that holds what `load` reads: at every step of a chunk, or else once.
  int kept(const Load& load, bool for_product, bool per_step = true) {
    if (const std::optional<Access> home = homes_[load.from];
        home && !home->local && load.width == form_[load.from].width) {
      const Array& array = program_.arrays[home->index];
      const bool suits =
          array.slot == Array::kScratch ? array.for_product == for_product : per_step;
      if (suits && array.per_step == per_step) return home->index;
    }
    const auto [found, is_new] =
        kept_.try_emplace({load.from, load.offset, load.width, for_product, per_step});
    if (is_new) {
      const Access array =
          add_array({.width = load.width, .per_step = per_step, .for_product = for_product});
      found->second = array.index;
      const When when = std::max(times_[load.from], per_step ? kFirstOnAllRows : When{});
      destinations_[when].push_back({load, array});
    }
    return found->second;
  }

  void place_product(NestId id) {
    const Nest& nest = form_[id];
    const Load& operand = nest.loads[0];
    When& when = times_[id];
    when = std::max(when, When{nest.phase, 0});
    ++when.depth;
    MatrixProduct product{.weight = form_.weights[nest.index]};
    if (when.phase == Phase::kLoop) {
      const Access rows = add_local(LocalValue::Role::kOperand, operand.width);
      destinations_[times_[operand.from]].push_back({operand, rows});
      product.operand = rows.index;
      homes_[id] = add_local(LocalValue::Role::kResult, nest.width);
    } else {
      const bool per_step = when.phase != Phase::kSetup;
      product.operand = kept(operand, /*for_product=*/true, per_step);
      homes_[id] = add_array({.width = nest.width, .per_step = per_step, .for_product = true});
      kept_[{id, 0, nest.width, true, per_step}] = homes_[id]->index;
    }
    product.result = homes_[id]->index;
    products_[when].push_back(std::move(product));
  }

  // It is computed as soon as it can be. So the loop reduces a wide state itself, even where only
  // the stages after the loop read the result.
  void place_stored(NestId id) {
    const Nest& nest = form_[id];
    const When computed = times_[id];
    homes_[id] = nest.phase == Phase::kLoop
                     ? add_local(LocalValue::Role::kStored, nest.width)
                     : add_array({.width = nest.width, .per_step = nest.phase != Phase::kSetup});
    destinations_[computed].push_back({all_of(id), *homes_[id], /*is_home=*/true});
    times_[id] = std::max(When{computed.phase, computed.depth + 1}, When{nest.phase, 0});
  }

  void place(NestId id) {
    const Nest& nest = form_[id];
    When& when = times_[id];
    for (const Load& load : nest.loads) when = std::max(when, times_[load.from]);
    if (goal_ && when.phase == Phase::kLoop && nest.phase == Phase::kAfter && !goal_->takes(nest)) {
      when = {Phase::kAfter, 0};
    }
    if (is_elementwise(nest.op)) program_.operations.insert(nest.op);
    if (stored_[id]) {
      place_stored(id);
    } else if (nest.op == Op::kState) {
      when = kLoopHead;
      homes_[id] = add_local(LocalValue::Role::kState, nest.width);
    } else if (has(nest.op, ir::kReadsSlot)) {
      when = {nest.phase, 0};
      homes_[id] = add_array({nest.index, nest.width, nest.op == Op::kInput});
    } else if (nest.op == Op::kScalar) {
      program_.scalars = std::max(program_.scalars, nest.index + 1);
    } else if (nest.op == Op::kProduct) {
      place_product(id);
    } else if (nest.op == Op::kNext) {
      next_states_.push_back(id);
      destinations_[when].push_back({nest.loads[0], later(*homes_[nest.loads[1].from], 1)});
    } else if (nest.op == Op::kStore) {
      const Access slot = add_array({.slot = nest.index, .width = nest.width, .written = true});
      destinations_[std::max(when, kFirstOnAllRows)].push_back({nest.loads[0], slot});
    } else if (nest.op == Op::kAddOuter) {
      program_.outer_sums.push_back(
          {kept(nest.loads[0], true), kept(nest.loads[1], true), form_.weights[nest.index]});
    }
  }

  void place_sum(const Nest& nest) {
    if (nest.op == Op::kAddAtIndex) {
      program_.indexed_sums.push_back(
          {kept(nest.loads[0], false), kept(nest.loads[1], false), nest.index, nest.along.inner});
    } else if (nest.op == Op::kAddOverRows || nest.op == Op::kAddOverSteps) {
      // A bias's gradient is usually the sum of what a weight's gradient needs anyway.
      const Load& terms = nest.loads[0];
      const bool for_product = kept_.contains({terms.from, terms.offset, terms.width, true, true});
      const bool loop_adds = goal_ && !for_product && times_[terms.from].phase == Phase::kLoop;
      program_.row_sums.push_back(
          {loop_adds ? summed(terms) : kept(terms, for_product), nest.index});
    }
  }

  // The array in which the loop adds up what `load` reads.
  int summed(const Load& load) {
    const auto [found, is_new] = summed_.try_emplace({load.from, load.offset, load.width});
    if (is_new) {
      const Access array = add_array({.width = load.width, .per_step = false, .summed = true});
      found->second = array.index;
      destinations_[times_[load.from]].push_back({load, array});
    }
    return found->second;
  }

  static Access later(Access access, int steps) {
    access.ahead += steps;
    return access;
  }

  int number(Access access) {
    std::vector<Access>& all = program_.accesses;
    const auto index = std::ranges::find(all, access) - all.begin();
    if (index == std::ssize(all)) all.push_back(access);
    return static_cast<int>(index);
  }

  // Whether the stage `when` gets a value from an array that an earlier stage keeps for it.
  bool is_handed_on(NestId id, When when) const {
    if (times_[id].phase == Phase::kLoop) return when.phase == Phase::kAfter;
    // One number that spares a later stage a whole row.
    return is_reduction(form_[id].op) && !stored_[id] && times_[id] < std::min(when, kLoopHead);
  }

  // Which nests the stage `when` computes, and which it reads from their homes.
  std::vector<bool> find_needed(When when) {
    std::vector<bool> needed(form_.size());
    const auto need_loads = [&](NestId id) {
      for (const Load& load : form_[id].loads) {
        if (!is_handed_on(load.from, when)) needed[load.from] = true;
      }
    };
    for (const Destination& destination : destinations_[when]) {
      if (destination.is_home) {
        need_loads(destination.load.from);
      } else {
        needed[destination.load.from] = true;
      }
    }
    for (NestId id = form_.size() - 1; id >= 0; --id) {
      if (needed[id] && !homes_[id]) need_loads(id);
    }
    return needed;
  }

  NestId add_source(RowWork& work, Access access, int width) {
    return append(work, {.op = Op::kInput, .width = width, .index = number(access)});
  }

  // A nest that reads `copies`, or the sources in `handed_on`, to which it may add.
  Nest with_loads_from(RowWork& work, NestId id, When when, int ahead,
                       const std::vector<NestId>& copies, std::map<int, NestId>& handed_on) {
    Nest nest = form_[id];
    for (Load& load : nest.loads) {
      if (!is_handed_on(load.from, when)) {
        load.from = copies[load.from];
        continue;
      }
      const ir::IndexMap map = map_of(nest, load);
      const Load read{load.from, map.lowest(), map.highest() - map.lowest() + 1};
      const int array = kept(read, false, times_[load.from].phase != Phase::kSetup);
      const auto [source, is_new] = handed_on.try_emplace(array);
      if (is_new) source->second = add_source(work, {.index = array, .ahead = ahead}, read.width);
      load.from = source->second;
      load.offset -= read.offset;
    }
    return nest;
  }

  // Adds the work of `when`, `ahead` steps on. `copies` has, by nest of the form, the nest of
  // `work` that gives its value; some may be there already.
  std::vector<NestId> add_work(RowWork& work, When when, int ahead,
                               std::vector<NestId> copies = {}) {
    copies.resize(form_.size(), kAbsent);
    std::map<int, NestId> handed_on;  // By array.
    const auto compute = [&](NestId id) {
      return append(work, with_loads_from(work, id, when, ahead, copies, handed_on));
    };

    const std::vector<bool> needed = find_needed(when);
    for (NestId id = 0; id < form_.size(); ++id) {
      if (!needed[id] || copies[id] != kAbsent) continue;
      copies[id] =
          homes_[id] ? add_source(work, later(*homes_[id], ahead), form_[id].width) : compute(id);
    }
    for (auto [load, access, is_home] : destinations_[when]) {
      const Nest& nest = form_[load.from];
      load.from = is_home ? compute(load.from) : copies[load.from];
      work.outputs.push_back({load, number(later(access, ahead)),
                              is_home && (needs_own_loop(nest) || is_reduction(nest.op))});
    }
    return copies;
  }

  std::vector<Stage> stages(Phase phase) {
    int count = 0;
    const auto reach = [&](const auto& by_stage) {
      for (const auto& [when, work] : by_stage) {
        if (when.phase == phase) count = std::max(count, when.depth + 1);
      }
    };
    reach(destinations_);
    reach(products_);
    std::vector<Stage> all(count);
    for (When when{phase, count - 1}; when.depth >= 0; --when.depth) {
      RowWork work;
      add_work(work, when, 0);
      all[when.depth] = {products_[when], expand(work)};
    }
    return all;
  }

  // In the turn, the head reads what the last stage computes in place of the states. That has cuts,
  // and the last stage may still be reading what the head would store.
  bool can_join_head() const {
    if (std::ranges::any_of(destinations_.at(kLoopHead), &Destination::is_home)) return false;
    for (NestId id = 0; id < form_.size(); ++id) {
      if (times_[id] != kLoopHead) continue;
      for (const Load& load : form_[id].loads) {
        if (times_[load.from] == kLoopHead && !follows_cuts(form_[id], load)) return false;
      }
    }
    return true;
  }

  void build_loop() {
    Loop& loop = program_.loop;
    loop.stages = stages(Phase::kLoop);
    if (loop.stages.size() > 1 && can_join_head()) {
      loop.head = std::move(loop.stages[0].rows);
      loop.stages.erase(loop.stages.begin());
      loop.turn = turn({Phase::kLoop, static_cast<int>(loop.stages.size())});
    }

    RowWork enter;
    RowWork resume;
    RowWork leave;
    for (const NestId id : next_states_) {
      const NestId state = form_[id].loads[1].from;
      const int width = form_[state].width;
      const Access first = add_array({form_[state].index, width, /*per_step=*/false});
      const Access last = add_array({form_[id].index, width, /*per_step=*/false, /*written=*/true});
      state_arrays_.push_back({first.index, last.index, last.index});
      const auto move = [&](RowWork& work, Access from, Access to) {
        work.outputs.push_back({{add_source(work, from, width), 0, width}, number(to)});
      };
      move(enter, first, *homes_[state]);
      move(resume, last, *homes_[state]);
      move(leave, *homes_[state], last);
    }
    loop.enter = expand(enter);
    loop.resume = expand(resume);
    loop.leave = expand(leave);
  }

  RowProgram turn(When last) {
    RowWork work;
    const std::vector<NestId> copies = add_work(work, last, 0);
    // The head cannot load a state that this very program stores.
    std::vector<NestId> new_states(form_.size(), kAbsent);
    for (const NestId id : next_states_) {
      if (times_[id] != last) continue;
      const Load& next = form_[id].loads[0];
      new_states[form_[id].loads[1].from] =
          append(work, {.op = Op::kView,
                        .width = next.width,
                        .loads = {{copies[next.from], next.offset, next.width}}});
    }
    add_work(work, kLoopHead, 1, std::move(new_states));
    return expand(work);
  }

  // The loads of what the loop writes to arrays, and of the next states.
  StepWork step_targets() const {
    StepWork step;
    for (const NestId id : next_states_) step.next_states.push_back(form_[id].loads[0]);
    for (const auto& [when, destinations] : destinations_) {
      for (const auto& [load, access, is_home] : destinations) {
        if (when.phase == Phase::kLoop && !access.local)
          step.outputs.push_back({load, access.index});
      }
    }
    return step;
  }

  // As StepWork counts it.
  int number_in_loop(NestId id) const {
    if (form_[id].op == Op::kState) {
      const auto state_of = [&](NestId next) { return form_[next].loads[1].from; };
      return static_cast<int>(std::ranges::find(next_states_, id, state_of) - next_states_.begin());
    }
    int number = 0;
    for (const Stage& stage : program_.loop.stages) {
      for (const MatrixProduct& product : stage.products) {
        if (product.result == homes_[id]->index) return number;
        ++number;
      }
    }
    return number;
  }

  // All stages of the loop as one, without its locals.
  StepWork whole_step() {
    StepWork step = step_targets();
    const auto is_in_memory = [&](NestId id) { return homes_[id] && times_[id] < kLoopHead; };
    std::vector<bool> needed(form_.size());
    for (const Load& load : step.next_states) needed[load.from] = true;
    for (const StepWork::Output& output : step.outputs) needed[output.load.from] = true;
    for (NestId id = form_.size() - 1; id >= 0; --id) {
      if (!needed[id] || is_in_memory(id)) continue;
      for (const Load& load : form_[id].loads) {
        if (!is_handed_on(load.from, kLoopHead)) needed[load.from] = true;
      }
    }

    RowWork work;
    std::vector<NestId> copies(form_.size(), kAbsent);
    std::map<int, NestId> handed_on;
    for (NestId id = 0; id < form_.size(); ++id) {
      if (!needed[id]) continue;
      if (is_in_memory(id)) {
        copies[id] = add_source(work, *homes_[id], form_[id].width);
        continue;
      }
      Nest nest = with_loads_from(work, id, kLoopHead, 0, copies, handed_on);
      if (nest.op == Op::kState || nest.op == Op::kProduct) nest.index = number_in_loop(id);
      copies[id] = append(work, std::move(nest));
    }
    for (Nest& nest : work.nests) {
      if (nest.op == Op::kInput) nest.index = program_.accesses[nest.index].index;
    }
    step.nests = std::move(work.nests);
    for (Load& load : step.next_states) load.from = copies[load.from];
    for (StepWork::Output& output : step.outputs) output.load.from = copies[output.load.from];
    return step;
  }

  Form form_;
  std::optional<RegisterGoal> goal_;
  std::vector<bool> stored_;
  std::vector<When> times_;  // The first stage that can have each nest's value.
  std::vector<std::optional<Access>> homes_;
  std::vector<NestId> next_states_;
  std::map<std::tuple<NestId, int, int, bool, bool>, int> kept_;  // By the arguments of kept().
  std::map<std::tuple<NestId, int, int>, int> summed_;
  std::vector<RegisterLoop::StateArrays> state_arrays_;
  std::map<When, std::vector<Destination>> destinations_;
  std::map<When, std::vector<MatrixProduct>> products_;
  Program program_;
};

bool has_too_many_parameters(const Program& program) {
  return program.arrays.size() + program.locals.size() + program.scalars > kMaxParameters;
}

std::optional<Program> lower_to_registers(const ir::Graph& graph) try {
  const std::optional<RegisterGoal> goal = choose_register_goal(graph);
  if (!goal) return std::nullopt;
  Program program =
      Lowering(goal->has_products ? graph : split_reductions(graph, goal->tilings), goal).run();
  if (!program.registers || has_too_many_parameters(program)) return std::nullopt;
  return program;
} catch (const TooLarge&) {
  return std::nullopt;
}

}  // namespace

Program lower(const ir::Graph& graph) {
  if (graph.size() > kMaxNodes) {
    throw TooLarge("a pass over the step has more than " + std::to_string(kMaxNodes) +
                   " operations");
  }
  const ir::Graph plain = without_addends(graph);
  if (std::optional<Program> program = lower_to_registers(plain)) return *std::move(program);
  Program program = Lowering(plain).run();
  if (has_too_many_parameters(program)) {
    throw TooLarge("a kernel would take more than " + std::to_string(kMaxParameters) +
                   " tensors and scalars");
  }
  return program;
}

}  // namespace tenter::cuda
