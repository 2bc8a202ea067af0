#include "cells/loops/form.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <set>

#include "cells/ir/builder.h"

namespace tenter::loops {
namespace {

using ir::IndexMap;
using ir::Node;
using ir::NodeId;
using ir::Op;

constexpr NestId kNoNest = -1;

// Where the axes of a row begin and end, each as the number of columns inside it.
using Cuts = std::set<int>;

void add_cuts(const IndexMap& map, Cuts& cuts) {
  int inside = 1;
  for (const ir::Axis& axis : std::views::reverse(map.axes())) {
    cuts.insert(inside *= axis.size);
  }
}

// Whether one nest of loops can follow them all.
bool are_nested(const Cuts& cuts) {
  return std::ranges::adjacent_find(cuts, [](int a, int b) { return b % a != 0; }) == cuts.end();
}

// Of the axis that has so many columns inside it.
int stride_at(const IndexMap& map, int inside) {
  for (const ir::Axis& axis : std::views::reverse(map.axes())) {
    if (inside < axis.size) return inside * axis.stride;
    inside /= axis.size;
  }
  return 1;
}

class Former {
 public:
  Former(const ir::Graph& graph, TakesLoad takes_load)
      : graph_(graph),
        takes_load_(takes_load),
        phases_(passes::assign_phases(graph)),
        nest_of_(graph.size(), kNoNest),
        is_summed_(graph.size()) {
    const std::vector<int> uses = count_uses(graph);
    for (const Node& node : graph.nodes) {
      if (node.op != Op::kSum) continue;
      is_summed_[node.inputs[0]] =
          graph[node.inputs[0]].op == Op::kMul && uses[node.inputs[0]] == 1;
    }
  }

  Form run() && {
    form_.weights = graph_.weights;
    for (NodeId id = 0; id < graph_.size(); ++id) {
      if (graph_[id].op != Op::kView && !is_summed_[id]) add(id);
    }
    return std::move(form_);
  }

 private:
  // The columns of a nest that hold a node's value.
  struct Operand {
    NestId from;
    IndexMap map;
  };

  // NOLINTBEGIN(misc-no-recursion): only as deep as views that do not merge lie on each other.
  Operand operand(NodeId id) {
    const Node& node = graph_[id];
    if (node.op != Op::kView) return whole(id);
    const NodeId base = node.inputs[0];
    return {whole(base).from, node.map};
  }

  // As neighbouring columns of a nest of its own, which for a view is a copy.
  Operand whole(NodeId id) {
    if (nest_of_[id] == kNoNest) add(id);
    return {nest_of_[id], {0, {{graph_[id].width, 1}}}};
  }

  void add(NodeId id) {
    const Node& node = graph_[id];
    Nest nest{.op = node.op,
              .width = node.width,
              .index = node.index,
              .literal = node.literal,
              .along = node.along,
              .level = node.level,
              .phase = phases_[id]};
    if (node.op == Op::kView) {
      set_loops(nest, std::array{operand(id)});
    } else if (is_elementwise(node.op)) {
      add_strided_loads(nest, node.inputs);
    } else if (node.op == Op::kSum || node.op == Op::kMax) {
      const NodeId terms = node.inputs[0];
      add_strided_loads(nest, is_summed_[terms] ? graph_[terms].inputs : node.inputs);
    } else {
      for (const NodeId input : node.inputs) {
        const bool is_slice = graph_[input].op == Op::kView && graph_[input].map.is_slice();
        const Operand read = is_slice ? operand(input) : whole(input);
        nest.loads.push_back({read.from, read.map.offset(), read.map.width()});
      }
    }
    nest_of_[id] = form_.size();
    form_.nests.push_back(std::move(nest));
  }

  void add_strided_loads(Nest& nest, std::span<const NodeId> inputs) {
    std::vector<Operand> operands;
    for (const NodeId input : inputs) {
      operands.push_back(operand(input));
      if (!are_nested(cuts_of(nest, operands))) operands.back() = whole(input);
    }
    // A copy makes the loops simpler, which may change the answer for another load.
    for (size_t i = 0; i < operands.size();) {
      set_loops(nest, operands);
      const Load& load = nest.loads[i];
      if (operands[i].map.is_slice() || takes_load_(nest, load, form_[load.from])) {
        ++i;
      } else {
        operands[i] = whole(inputs[i]);
        i = 0;
      }
    }
  }
  // NOLINTEND(misc-no-recursion)

  static Cuts cuts_of(const Nest& nest, std::span<const Operand> operands) {
    const auto [length, inner] = nest.along;
    Cuts cuts{1, inner, length * inner, nest.width * length};
    for (const Operand& each : operands) add_cuts(each.map, cuts);
    return cuts;
  }

  static void set_loops(Nest& nest, std::span<const Operand> operands) {
    const Cuts cuts = cuts_of(nest, operands);
    Ints insides(std::next(cuts.rbegin()), cuts.rend());
    if (insides.empty()) insides.push_back(1);
    nest.axes.clear();
    for (int outside = *cuts.rbegin(); const int inside : insides) {
      nest.axes.push_back(std::exchange(outside, inside) / inside);
    }
    if (nest.along.length > 1) {
      const auto outside_of = [&](int cut) {
        return static_cast<int>(std::ranges::count_if(insides, [&](int at) { return at >= cut; }));
      };
      nest.first_reduced = outside_of(nest.along.length * nest.along.inner);
      nest.end_reduced = outside_of(nest.along.inner);
    }
    nest.loads.clear();
    for (const auto& [from, map] : operands) {
      Load& load = nest.loads.emplace_back(Load{from, map.offset(), map.width()});
      for (const int inside : insides) load.strides.push_back(stride_at(map, inside));
    }
  }

  const ir::Graph& graph_;
  TakesLoad takes_load_;
  std::vector<Phase> phases_;
  std::vector<NestId> nest_of_;
  std::vector<bool> is_summed_;  // The multiplications that a sum does itself.
  Form form_;
};

}  // namespace

Form make_form(const ir::Graph& graph, TakesLoad takes_load) {
  return Former(graph, takes_load).run();
}

}  // namespace tenter::loops
