#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "cells/cuda/program.h"
#include "cells/ir/builder.h"
#include "cells/passes/phases.h"

namespace tenter::cuda {
namespace {

using ir::Builder;
using ir::Expr;
using ir::Graph;
using ir::Node;
using ir::NodeId;
using ir::Op;
using passes::Phase;

// A kernel takes 32 KiB of parameters: 32 bytes for each tensor, and 8 for each scalar.
constexpr size_t kMaxParameters = 1000;
constexpr int kMaxNodes = 2000;

// The first row program that can compute a value: it follows `depth` products of its phase.
struct When {
  Phase phase = Phase::kBefore;
  int depth = 0;
  auto operator<=>(const When&) const = default;
};
constexpr When kLoopHead{Phase::kLoop, 0};

struct Destination {
  NodeId node;
  Access access;
};

// An addend costs nothing in the row program that reads the product, and there it keeps its
// precision.
Graph without_addends(const Graph& graph) {
  return prune(ir::Rewriter::run(graph, [&](ir::Rewriter& to, NodeId id) -> Expr {
    const Node& node = graph[id];
    if (node.op != Op::kProduct || node.inputs.size() == 1) return {};
    return to.builder().product(to[node.inputs[0]], graph.weights[node.index]) + to[node.inputs[1]];
  }));
}

std::vector<When> find_times(const Graph& graph) {
  const std::vector<Phase> phases = passes::assign_phases(graph);
  std::vector<When> times(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    When& when = times[id];
    if (node.op == Op::kState) when = kLoopHead;
    for (const NodeId input : node.inputs) when = std::max(when, times[input]);
    if (node.op != Op::kProduct) continue;
    when = std::max(when, When{phases[id], 0});
    ++when.depth;
  }
  return times;
}

class Lowering {
 public:
  explicit Lowering(Graph graph)
      : graph_(std::move(graph)), times_(find_times(graph_)), homes_(graph_.size()) {}

  Program run() && {
    for (NodeId id = 0; id < graph_.size(); ++id) place(id);
    for (const Node& node : graph_.nodes) place_sum(node);
    program_.before = stages(Phase::kBefore, 0);
    if (!states_.empty()) build_loop();
    program_.after = stages(Phase::kAfter, 1);
    return std::move(program_);
  }

 private:
  int add_array(Array array) {
    program_.arrays.push_back(array);
    return static_cast<int>(program_.arrays.size()) - 1;
  }

  Access slot(int index, int width, bool per_step, bool written = false) {
    return {.index = add_array({index, width, per_step, written})};
  }

  Access add_local(LocalValue::Role role, int width) {
    program_.locals.push_back({role, width});
    return {.local = true, .index = static_cast<int>(program_.locals.size()) - 1};
  }

  // The array that holds a node's value at every step of a chunk.
  int kept(NodeId id, bool for_product) {
    if (graph_[id].op == Op::kInput) return homes_[id]->index;
    const auto [found, is_new] = kept_.try_emplace({id, for_product});
    if (is_new) {
      found->second = add_array({.width = graph_[id].width, .for_product = for_product});
      destinations_[times_[id]].push_back({id, {.index = found->second}});
    }
    return found->second;
  }

  void place_product(NodeId id) {
    const Node& node = graph_[id];
    const NodeId operand = node.inputs[0];
    MatrixProduct product{.weight = graph_.weights[node.index]};
    if (times_[id].phase == Phase::kLoop) {
      const Access rows = add_local(LocalValue::Role::kOperand, graph_[operand].width);
      destinations_[times_[operand]].push_back({operand, rows});
      product.operand = rows.index;
      homes_[id] = add_local(LocalValue::Role::kResult, node.width);
    } else {
      product.operand = kept(operand, true);
      homes_[id] = {.index = add_array({.width = node.width, .for_product = true})};
      kept_[{id, true}] = homes_[id]->index;
    }
    product.result = homes_[id]->index;
    products_[times_[id]].push_back(std::move(product));
  }

  void place(NodeId id) {
    const Node& node = graph_[id];
    if (node.op == Op::kState) {
      homes_[id] = add_local(LocalValue::Role::kState, node.width);
    } else if (node.op < Op::kState) {
      homes_[id] = slot(node.index, node.width, node.op == Op::kInput);
    } else if (node.op == Op::kScalar) {
      program_.scalars = std::max(program_.scalars, node.index + 1);
    } else if (node.op == Op::kProduct) {
      place_product(id);
    } else if (node.op == Op::kNext) {
      states_.push_back(id);
      destinations_[times_[id]].push_back({node.inputs[0], later(*homes_[node.inputs[1]], 1)});
    } else if (node.op == Op::kStore) {
      destinations_[times_[id]].push_back(
          {node.inputs[0], slot(node.index, node.width, true, /*written=*/true)});
    } else if (node.op == Op::kAddOuter) {
      program_.outer_sums.push_back(
          {kept(node.inputs[0], true), kept(node.inputs[1], true), graph_.weights[node.index]});
    } else if (node.op == Op::kRowSum && times_[id] < kLoopHead) {
      kept(id, false);  // One number that spares the loop a whole row.
    } else if (!is_sink(node.op) && times_[id].phase == Phase::kAfter) {
      for (const NodeId input : node.inputs) {
        if (times_[input].phase == Phase::kLoop) kept(input, false);
      }
    }
  }

  // A bias's gradient is usually the sum of what a weight's gradient needs anyway.
  void place_sum(const Node& node) {
    if (node.op != Op::kAddOverRows && node.op != Op::kAddOverSteps) return;
    const NodeId value = node.inputs[0];
    program_.row_sums.push_back({kept(value, kept_.contains({value, true})), node.index});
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

  // Where a row program loads a node from. If nowhere, it computes it.
  std::optional<Access> home(NodeId id, When when) const {
    const bool has_left_loop = times_[id].phase == Phase::kLoop && when.phase == Phase::kAfter;
    const bool is_hoisted_sum =
        graph_[id].op == Op::kRowSum && times_[id] < std::min(when, kLoopHead);
    if (has_left_loop || is_hoisted_sum) return Access{.index = kept_.at({id, false})};
    return homes_[id];
  }

  // Adds the work of `when`, `ahead` steps on. `values` may hold some nodes' values already.
  std::vector<Expr> add_work(Builder& builder, When when, int ahead,
                             std::vector<Expr> values = {}) {
    values.resize(graph_.size());
    std::vector<bool> needed(graph_.size());
    for (const Destination& destination : destinations_[when]) needed[destination.node] = true;
    for (NodeId id = graph_.size() - 1; id >= 0; --id) {
      if (!needed[id] || home(id, when)) continue;
      for (const NodeId input : graph_[id].inputs) needed[input] = true;
    }
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (!needed[id] || values[id]) continue;
      Node node = graph_[id];
      if (const std::optional<Access> access = home(id, when)) {
        values[id] = builder.source(Op::kInput, node.width, number(later(*access, ahead)));
      } else {
        for (NodeId& input : node.inputs) input = values[input].id;
        values[id] = builder.emit(std::move(node));
      }
    }
    for (const Destination& destination : destinations_[when]) {
      builder.sink(Op::kStore, {values[destination.node]},
                   number(later(destination.access, ahead)));
    }
    return values;
  }

  RowProgram row_program(When when) {
    Builder builder;
    add_work(builder, when, 0);
    return expand(builder.graph());
  }

  std::vector<Stage> stages(Phase phase, int first_depth) {
    std::vector<Stage> all;
    for (When when{phase, first_depth}; when.depth == 0 || products_.contains(when); ++when.depth) {
      all.push_back({products_[when], row_program(when)});
    }
    return all;
  }

  void build_loop() {
    Loop& loop = program_.loop;
    loop.stages = stages(Phase::kLoop, 0);
    loop.turn = loop.stages[0].rows;
    if (loop.stages.size() > 1) {
      loop.head = loop.stages[0].rows;
      loop.stages.erase(loop.stages.begin());
      loop.turn = turn({Phase::kLoop, static_cast<int>(loop.stages.size())});
    }

    Builder enter;
    Builder resume;
    Builder leave;
    for (const NodeId id : states_) {
      const Node& state = graph_[graph_[id].inputs[1]];
      const int local = number(*homes_[graph_[id].inputs[1]]);
      const int first = number(slot(state.index, state.width, false));
      const int last = number(slot(graph_[id].index, state.width, false, /*written=*/true));
      const auto move = [&](Builder& builder, int from, int to) {
        builder.sink(Op::kStore, {builder.source(Op::kInput, state.width, from)}, to);
      };
      move(enter, first, local);
      move(resume, last, local);
      move(leave, local, last);
    }
    loop.enter = expand(enter.graph());
    loop.resume = expand(resume.graph());
    loop.leave = expand(leave.graph());
  }

  RowProgram turn(When last) {
    Builder builder;
    const std::vector<Expr> values = add_work(builder, last, 0);
    // The head cannot load a state that this very program stores.
    std::vector<Expr> new_states(graph_.size());
    for (const NodeId id : states_) {
      if (times_[id] == last) new_states[graph_[id].inputs[1]] = values[graph_[id].inputs[0]];
    }
    add_work(builder, kLoopHead, 1, std::move(new_states));
    return expand(builder.graph());
  }

  Graph graph_;
  std::vector<When> times_;
  std::vector<std::optional<Access>> homes_;
  std::vector<NodeId> states_;  // Their kNext nodes.
  std::map<std::pair<NodeId, bool>, int> kept_;
  std::map<When, std::vector<Destination>> destinations_;
  std::map<When, std::vector<MatrixProduct>> products_;
  Program program_;
};

}  // namespace

Program lower(const Graph& graph) {
  if (graph.size() > kMaxNodes) {
    throw TooLarge("a pass over the step has more than " + std::to_string(kMaxNodes) +
                   " operations");
  }
  Program program = Lowering(without_addends(graph)).run();
  if (program.arrays.size() + program.locals.size() + program.scalars > kMaxParameters) {
    throw TooLarge("a kernel would take more than " + std::to_string(kMaxParameters) +
                   " tensors and scalars");
  }
  return program;
}

}  // namespace tenter::cuda
