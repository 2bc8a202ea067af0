#include "tests/kernels/features.h"

#include <algorithm>

#include "cells/cpu/compilable.h"
#include "cells/cpu/jit/vectorize.h"
#include "cells/cpu/tiling.h"

namespace tenter::testing {
namespace {

constexpr size_t kCursorRegisters = 10;

int most_live_values(const cpu::jit::Block& block) {
  std::set<int> live;
  size_t most = 0;
  for (auto id = block.order.rbegin(); id != block.order.rend(); ++id) {
    live.erase(*id);
    for (const int input : block.operations[*id].in) {
      if (input != cpu::jit::kNoInput && !block.operations[input].is_lazy()) live.insert(input);
    }
    most = std::max(most, live.size());
  }
  return static_cast<int>(most);
}

void add_block_features(const cpu::jit::Block& block, cpu::CodeTarget target, Features& features) {
  if (!block.trips.empty()) features.insert(block.trips.size() == 1 ? "a loop" : "nested loops");
  if (block.cursors.size() > kCursorRegisters && !block.trips.empty())
    features.insert("cursors on the stack");
  if (most_live_values(block) > target.registers()) features.insert("spills");
  for (const int id : block.order) {
    const cpu::jit::Operation& operation = block.operations[id];
    if (operation.code == cpu::jit::Code::kLoadFirst) features.insert("partial loads");
    if (operation.code == cpu::jit::Code::kStore && operation.lanes < target.lanes())
      features.insert("partial stores");
  }
}

std::string name_of(const loops::Nest& nest) {
  const std::string name = info(nest.op).name;
  switch (cpu::pattern_of(nest)) {
    case cpu::Pattern::kAcross:
      return name + " across";
    case cpu::Pattern::kAlong:
      return name + " along";
    case cpu::Pattern::kWhole:
      return (nest.op == ir::Op::kProduct && nest.width == 1 ? "dot " : "whole ") + name;
    default:
      return "compiled " + name;
  }
}

}  // namespace

std::string name_of_target(const cpu::CodeTarget& target) {
  if (target.set == cpu::InstructionSet::kNone) return "interpreted";
  return target.has_avx512() ? "AVX-512 with " + std::to_string(target.vector_bytes) + " bytes"
                             : "AVX2";
}

void add_features(const cpu::Program& program, const cpu::Arguments& arguments,
                  Features& features) {
  if (program.machine_code.bytes > 0)
    features.insert({"machine code", name_of_target(program.target)});
  if (program.partition.parts > 1) features.insert("parts");
  if (!program.partition.summed.empty()) features.insert("summed terms");
  if (!program.weight_sums.empty()) features.insert("AddOuter");
  if (!program.tables.empty()) features.insert("AddAtIndex");
  for (const cpu::ProductWeight& weight : program.weights) {
    if (!weight.is_unrolled)
      features.insert(repays_packing(arguments) ? "packed products" : "unpacked products");
  }
  for (const cpu::State& state : program.states) {
    if (state.place.scope == cpu::Scope::kStep) features.insert("states in place");
  }
}

void add_code_features(const ir::Graph& pass, const cpu::Variant& variant, Features& features) {
  const cpu::Timetable timetable = make_timetable(pass, variant);
  const cpu::Layout layout = lay_out(timetable);
  const std::vector<int> indices(timetable.form.size());
  for (const cpu::Group& group : timetable.groups) {
    if (!timetable.nests[group.nests[0]].is_compiled) continue;
    const cpu::jit::Routine routine =
        cpu::jit::vectorize({timetable, layout, variant, indices}, group);
    for (const cpu::jit::Block& block : routine.blocks)
      add_block_features(block, variant.target, features);
    const bool has_loops = std::ranges::any_of(
        routine.blocks, [](const cpu::jit::Block& block) { return !block.trips.empty(); });
    const auto is_ragged = [&](loops::NestId id) {
      return cpu::iterations_of(timetable.form[id]) % variant.target.lanes() != 0;
    };
    if (has_loops && std::ranges::all_of(group.nests, is_ragged))
      features.insert("a remainder after a loop");
    for (const loops::NestId id : group.nests) features.insert(name_of(timetable.form[id]));
  }
}

}  // namespace tenter::testing
