#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "cells/cpu/jit/assemble.h"
#include "cells/cpu/jit/vectorize.h"
#include "cells/cpu/kernel_choice.h"
#include "cells/cpu/layout.h"
#include "cells/cpu/program.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

class Lowering {
 public:
  Lowering(const Timetable& timetable, const Variant& variant)
      : timetable_(timetable),
        form_(timetable.form),
        variant_(variant),
        layout_(lay_out(timetable)),
        indices_(form_.size()) {}

  std::optional<Program> run() && {
    program_.columns = layout_.columns;
    program_.target = timetable_.target;
    program_.partition = timetable_.partition;
    program_.has_wide_values = std::ranges::any_of(timetable_.nests, &TimedNest::is_wide);
    for (const Group& group : timetable_.groups) {
      for (const NestId id : group.nests) lower(id);
      if (timetable_.nests[group.nests[0]].is_compiled) compile(group);
      Stage stage = std::exchange(stage_, {});
      if (stage.instructions.empty() && stage.bases.empty()) continue;
      stage.row_wise = group.row_wise;
      stage.only_kernels =
          std::ranges::count(stage.instructions, kNoKernel, &Instruction::kernel) == 0;
      auto& stages =
          group.per_band ? program_.per_band : program_.phases[static_cast<size_t>(group.phase)];
      if (!stage.bases.empty()) compiled_stages_.emplace_back(&stages, stages.size());
      stages.push_back(std::move(stage));
    }
    if (!routines_.empty() && !assemble()) return std::nullopt;
    return std::move(program_);
  }

 private:
  void compile(const Group& group) {
    jit::Routine routine = jit::vectorize({timetable_, layout_, variant_, indices_}, group);
    if (routine.blocks.empty()) return;
    stage_.bases = routine.bases;
    stage_.sums_rows = std::ranges::count(stage_.bases, Base::Kind::kRowSum, &Base::kind) > 0;
    stage_.first_pointer = program_.pointers;
    program_.pointers += static_cast<int>(routine.bases.size());
    for (const jit::Block& block : routine.blocks) {
      stage_.work += std::accumulate(block.trips.begin(), block.trips.end(),
                                     std::ssize(block.order), std::multiplies());
    }
    routines_.push_back(std::move(routine));
  }

  bool assemble() {
    std::optional<MachineCode> code = jit::assemble(routines_, timetable_.target);
    if (!code) return false;
    for (size_t i = 0; const auto& [stages, position] : compiled_stages_)
      (*stages)[position].entry = code->entries[i++];
    program_.machine_code = std::move(*code);
    return true;
  }

  Place place_of(const Load& load) const {
    const Place place = layout_.places[load.from];
    return place.splat ? place : place.shifted(load.offset);
  }

  void emit(Instruction instruction) {
    stage_.work += int64_t{instruction.width} * depth_of(instruction);
    stage_.instructions.push_back(std::move(instruction));
  }

  static int depth_of(const Instruction& instruction) {
    return instruction.op == Op::kSum || instruction.op == Op::kMax ? instruction.depth.size : 1;
  }

  // To `blocks` runs of columns that begin `stride` apart.
  void copy_unless_in_place(const Load& load, Place to, int blocks = 1, int stride = 0) {
    if (blocks == 1 && place_of(load) == to) return;
    const int each = load.width / blocks;
    emit({.op = Op::kCat,
          .kernel = dense_kernel(Op::kCat),
          .width = load.width,
          .out = to,
          .in = {place_of(load)},
          .inputs = 1,
          .lines = {blocks, {stride, {each}}},
          .columns = {each, {1, {1}}}});
  }

  void lower_cat(const Nest& cat, Place out) {
    for (const Load& piece : cat.loads) {
      copy_unless_in_place(piece, out, cat.index, cat.width / cat.index);
      out.column += piece.width / cat.index;
    }
  }

  void list_state(const Nest& next, int first) {
    const Load& state = next.loads[1];
    program_.states.push_back({place_of(state),
                               {form_[state.from].index, first, next.width},
                               {next.index, first, next.width}});
  }

  // A weight is packed once, and its gradient summed in one place, however many products use it.
  template <class Item>
  int number(std::vector<Item>& list, const Item& item, const Nest& nest, bool is_unrolled) {
    const auto [known, is_new] =
        numbers_.try_emplace({form_.weights[nest.index], is_unrolled}, list.size());
    if (is_new) list.push_back(item);
    return known->second;
  }

  template <class Item>
  static int append(std::vector<Item>& list, const Item& item) {
    list.push_back(item);
    return static_cast<int>(list.size()) - 1;
  }

  // The index of a nest's instruction, for which the program may list something.
  int index_of(const Nest& nest, int first, bool is_compiled) {
    switch (nest.op) {
      case Op::kProduct:
        return number(program_.weights, {form_.weights[nest.index], is_compiled}, nest,
                      is_compiled);
      case Op::kAddOuter:
        return number(program_.weight_sums, form_.weights[nest.index], nest, false);
      case Op::kAddOverRows:
        return append(program_.row_sums, {nest.index, first, nest.width});
      case Op::kAddAtIndex:
        return append(program_.tables, {nest.index, nest.along});
      case Op::kStore:
        program_.stores.push_back({nest.index, first, nest.width});
        return nest.index;
      default:
        return nest.index;
    }
  }

  void lower(NestId id) {
    const Nest& nest = form_[id];
    const Place out = layout_.places[id];
    const int first = timetable_.nests[id].part * nest.width;  // In a slot.
    const bool is_compiled = timetable_.nests[id].is_compiled;
    indices_[id] = index_of(nest, first, is_compiled);
    if (nest.op == Op::kNext) list_state(nest, first);
    if (is_compiled) return;
    if (nest.op == Op::kCat) return lower_cat(nest, out);
    if (nest.op == Op::kNext) return copy_unless_in_place(nest.loads[0], out);
    const bool is_table = nest.op == Op::kVector && timetable_.nests[id].storage == Storage::kNone;
    if (nest.op == Op::kState || is_table) return;

    Instruction instruction{.op = nest.op,
                            .width = out.splat ? 1 : nest.width,
                            .out = out,
                            .index = indices_[id],
                            .slot_column = first,
                            .literal = nest.literal};
    for (const Load& load : nest.loads) instruction.in[instruction.inputs++] = place_of(load);
    instruction.reads_splat = std::ranges::any_of(instruction.in, &Place::splat);
    choose_kernel(nest, instruction);
    if (looks_up_table(form_, nest)) {
      instruction.kernel = kNoKernel;
      instruction.index = form_[nest.loads[0].from].index;
      instruction.slot_column = nest.loads[0].offset;
    }
    emit(std::move(instruction));
  }

  const Timetable& timetable_;
  const loops::Form& form_;
  const Variant& variant_;
  Layout layout_;
  std::vector<int> indices_;  // By nest.
  Program program_;
  Stage stage_;
  // Weights and their sums have different slots.
  absl::flat_hash_map<std::pair<ir::Weight, bool>, int> numbers_;
  std::vector<jit::Routine> routines_;
  std::vector<std::pair<std::vector<Stage>*, size_t>> compiled_stages_;  // One for each routine.
};

}  // namespace

Program lower(const ir::Graph& pass, const Variant& variant) {
  std::optional<Program> program = Lowering(make_timetable(pass, variant), variant).run();
  const Variant interpreted{.parts = variant.parts};
  if (!program) program = Lowering(make_timetable(pass, interpreted), interpreted).run();
  return std::move(*program);
}

std::string code_of(const ir::Graph& pass) { return loops::print(make_timetable(pass, {}).form); }

}  // namespace tenter::cpu
