#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <utility>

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
  explicit Lowering(const Timetable& timetable)
      : timetable_(timetable), form_(timetable.form), layout_(lay_out(timetable)) {}

  Program run() && {
    program_.columns = layout_.columns;
    program_.has_wide_values = std::ranges::any_of(timetable_.nests, &TimedNest::is_wide);
    for (const Group& group : timetable_.groups) {
      for (const NestId id : group.nests) lower(id);
      Stage stage = std::exchange(stage_, {});
      if (stage.instructions.empty()) continue;
      stage.row_wise = group.row_wise;
      stage.only_kernels =
          std::ranges::count(stage.instructions, kNoKernel, &Instruction::kernel) == 0;
      auto& stages =
          group.per_band ? program_.per_band : program_.phases[static_cast<size_t>(group.phase)];
      stages.push_back(std::move(stage));
    }
    return std::move(program_);
  }

 private:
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

  void lower_next(const Nest& next, Place out, int first) {
    const Load& state = next.loads[1];
    program_.states.push_back({place_of(state),
                               {form_[state.from].index, first, next.width},
                               {next.index, first, next.width}});
    copy_unless_in_place(next.loads[0], out);
  }

  // A weight is packed once, and its gradient summed in one place, however many products use it.
  int number(std::vector<ir::Weight>& list, const ir::Weight& weight) {
    const auto [known, is_new] = numbers_.try_emplace(weight, list.size());
    if (is_new) list.push_back(weight);
    return known->second;
  }

  template <class Item>
  static int append(std::vector<Item>& list, const Item& item) {
    list.push_back(item);
    return static_cast<int>(list.size()) - 1;
  }

  // The index of a nest's instruction, for which the program may list something.
  int index_of(const Nest& nest, int first) {
    switch (nest.op) {
      case Op::kProduct:
        return number(program_.weights, form_.weights[nest.index]);
      case Op::kAddOuter:
        return number(program_.weight_sums, form_.weights[nest.index]);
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
    if (nest.op == Op::kCat) return lower_cat(nest, out);
    if (nest.op == Op::kNext) return lower_next(nest, out, first);
    const bool is_table = nest.op == Op::kVector && timetable_.nests[id].storage == Storage::kNone;
    if (nest.op == Op::kState || is_table) return;

    Instruction instruction{.op = nest.op,
                            .width = out.splat ? 1 : nest.width,
                            .out = out,
                            .index = index_of(nest, first),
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
  Layout layout_;
  Program program_;
  Stage stage_;
  absl::flat_hash_map<ir::Weight, int> numbers_;  // Weights and their sums have different slots.
};

}  // namespace

Program lower(const ir::Graph& pass) {
  const Timetable timetable = make_timetable(pass);
  return Lowering(timetable).run();
}

std::string code_of(const ir::Graph& pass) { return loops::print(make_timetable(pass).form); }

}  // namespace tenter::cpu
