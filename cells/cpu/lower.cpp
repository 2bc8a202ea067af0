#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "cells/cpu/layout.h"
#include "cells/cpu/program.h"
#include "cells/passes/simplify.h"

namespace tenter::cpu {
namespace {

using ir::Node;
using ir::NodeId;
using ir::Op;

class Lowering {
 public:
  Lowering(const ir::Graph& graph, const Layout& layout, Program& program)
      : graph_(graph), places_(layout.places), program_(program) {}

  std::vector<Instruction> lower(const ir::Stage& stage) {
    for (const NodeId id : stage.nodes) lower(graph_[id], places_[id]);
    return std::exchange(instructions_, {});
  }

 private:
  void copy_unless_in_place(NodeId value, Place to) {
    const Place from = places_[value];
    if (from.scope == to.scope && from.column == to.column) return;
    instructions_.push_back(
        {.op = Op::kCat, .width = graph_[value].width, .inputs = 1, .out = to, .in = {from}});
  }

  // A weight is packed once, and its gradient summed in one place, however many products use it.
  int number(std::vector<ir::Weight>& list, const ir::Weight& weight) {
    const auto [known, is_new] = numbers_.try_emplace(weight, list.size());
    if (is_new) list.push_back(weight);
    return known->second;
  }

  void lower(const Node& node, Place out) {
    if (is_alias(node.op) || node.op == Op::kState) return;
    if (node.op == Op::kCat) {
      for (const NodeId piece : node.inputs) {
        copy_unless_in_place(piece, out);
        out.column += graph_[piece].width;
      }
      return;
    }
    if (node.op == Op::kNext) {
      const int column = places_[node.inputs[1]].column;
      program_.states.push_back({column, node.width, graph_[node.inputs[1]].index, node.index});
      copy_unless_in_place(node.inputs[0], {.scope = Scope::kNext, .column = column});
      return;
    }

    Instruction instruction{.op = node.op,
                            .width = out.splat ? 1 : node.width,
                            .out = out,
                            .index = node.index,
                            .literal = node.literal};
    for (const NodeId input : node.inputs) instruction.in[instruction.inputs++] = places_[input];
    instruction.reads_splat = std::ranges::any_of(instruction.in, &Place::splat);
    if (node.op == Op::kRowSum) {
      instruction.width = graph_[node.inputs[0]].width;
    } else if (node.op == Op::kProduct) {
      instruction.index = number(program_.weights, graph_.weights[node.index]);
    } else if (node.op == Op::kAddOuter) {
      instruction.index = number(program_.sums, graph_.weights[node.index]);
    } else if (node.op == Op::kAddOverRows) {
      instruction.index =
          number(program_.sums, {.rows = 1, .blocks = {{node.index, 0, node.width}}});
    }
    instructions_.push_back(instruction);
  }

  const ir::Graph& graph_;
  const std::vector<Place>& places_;
  Program& program_;
  std::vector<Instruction> instructions_;
  absl::flat_hash_map<ir::Weight, int> numbers_;  // Weights and sums have different slots.
};

}  // namespace

Program lower(const ir::Graph& pass) {
  const ir::Graph graph = passes::contract_gates(pass);
  const std::vector<ir::Stage> stages = ir::schedule(graph);
  const Layout layout = lay_out(graph, stages);
  Program program{.columns = layout.columns};
  Lowering lowering(graph, layout, program);
  for (const ir::Stage& stage : stages) {
    std::vector<Instruction> instructions = lowering.lower(stage);
    if (instructions.empty()) continue;
    program.phases[static_cast<size_t>(stage.phase)].push_back(
        {stage.row_wise, std::move(instructions)});
  }
  return program;
}

}  // namespace tenter::cpu
