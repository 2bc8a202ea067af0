#include "cells/cuda/tiling.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "cells/cuda/cuts.h"
#include "cells/cuda/kernels/arguments.h"
#include "cells/ir/builder.h"
#include "cells/passes/phases.h"

namespace tenter::cuda {
namespace {

using ir::Along;
using ir::Node;
using ir::NodeId;
using ir::Op;
using Kind = Tiling::Digit::Kind;

// Eight neighbouring floats fill a sector of memory.
constexpr int kSectorLanes = 8;
// The columns of a thread. More would save shuffles, but leave the card fewer threads.
constexpr int kWantedColumns = 8;
// Past this many, reductions that lead to the state get the lanes that would have filled a sector.
constexpr int kManyColumns = 16;

// What the nodes of one width ask of its tiling.
struct Wishes {
  std::vector<Along> fed_back, read_out;  // Reductions that lead to the next state, and others.
  int window = 1;
  std::vector<int> view_cuts;
};

struct Axis {
  int size;
  int unit;
  bool is_fed_back, is_read_out;
  int lanes = 1;
  int registers = 1;
};

// By node: whether it reduces a value as wide as the state, with no product or stored value
// between.
std::vector<bool> find_read_outs(const ir::Graph& graph) {
  const std::vector<passes::Phase> phases = passes::assign_phases(graph);
  const int widest = widest_state(graph);
  std::vector<bool> in_loop(graph.size());
  std::vector<bool> read_outs(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    if (node.level != ir::Level::kRecurrent) continue;
    const bool has_inputs = std::ranges::all_of(node.inputs, [&](NodeId input) {
      return in_loop[input] || graph[input].level != ir::Level::kRecurrent;
    });
    if (phases[id] == passes::Phase::kLoop) {
      in_loop[id] = true;
    } else if (is_reduction(node.op)) {
      read_outs[id] = has_inputs && graph[node.inputs[0]].width >= widest;
    } else {
      in_loop[id] = has_inputs && (is_elementwise(node.op) || node.op == Op::kView);
    }
  }
  return read_outs;
}

std::map<int, Wishes> collect_wishes(const ir::Graph& graph) {
  const std::vector<passes::Phase> phases = passes::assign_phases(graph);
  const std::vector<bool> read_outs = find_read_outs(graph);
  std::map<int, Wishes> all;
  for (NodeId id = 0; id < graph.size(); ++id) {
    const Node& node = graph[id];
    const bool feeds_state = phases[id] == passes::Phase::kLoop;
    if (is_reduction(node.op) && (feeds_state || read_outs[id])) {
      Wishes& wishes = all[graph[node.inputs[0]].width];
      (feeds_state ? wishes.fed_back : wishes.read_out).push_back(node.along);
    } else if (node.op == Op::kCat && feeds_state && node.width / node.index <= kMaxWindow) {
      int& window = all[node.width].window;
      window = std::lcm(window, node.width / node.index);
    } else if (node.op == Op::kView) {
      for (int inside = 1; const ir::Axis& axis : std::views::reverse(node.map.axes())) {
        all[node.width].view_cuts.push_back(inside *= axis.size);
      }
    }
  }
  return all;
}

// Innermost first. A cut that does not nest with the earlier ones is left out.
std::vector<Axis> find_axes(int width, const Wishes& wishes) {
  std::set<int> cuts{1, width};
  const auto add = [&](int cut) {
    const auto nests = [&](int other) { return std::max(cut, other) % std::min(cut, other) == 0; };
    if (std::ranges::all_of(cuts, nests)) cuts.insert(cut);
  };
  add(wishes.window);
  for (const std::vector<Along>* reductions : {&wishes.fed_back, &wishes.read_out}) {
    for (const auto [length, inner] : *reductions) {
      add(inner);
      add(length * inner);
    }
  }
  std::ranges::for_each(wishes.view_cuts, add);

  std::vector<Axis> axes;
  for (int unit = 1; const int end : cuts | std::views::drop(1)) {
    const auto covers = [&](Along along) { return Tiling::Digit{.unit = unit}.is_in(along); };
    axes.push_back({end / unit, unit, std::ranges::any_of(wishes.fed_back, covers),
                    std::ranges::any_of(wishes.read_out, covers)});
    unit = end;
  }
  return axes;
}

int largest_divisor(int number, int most) {
  int divisor = std::clamp(most, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

// Of the axes outside the window. The threads have `columns` each so far.
void deal_out(std::span<Axis> axes, int columns) {
  int fed_back = 1;
  for (const Axis& axis : axes) fed_back *= axis.is_fed_back ? axis.size : 1;
  int lanes_left = kWarpSize;
  if (Axis& innermost = axes.front(); !innermost.is_fed_back) {
    int& lanes = innermost.lanes = std::gcd(innermost.size, kSectorLanes);
    while (lanes > 1 && fed_back / std::gcd(fed_back, kWarpSize / lanes) > kManyColumns) lanes /= 2;
    lanes_left /= lanes;
  }
  const auto add_lanes = [&](Axis& axis) {
    const int more = std::gcd(axis.size / axis.lanes / axis.registers, lanes_left);
    axis.lanes *= more;
    lanes_left /= more;
  };
  for (Axis& axis : axes) {
    if (!axis.is_fed_back) continue;
    add_lanes(axis);
    columns *= axis.registers = axis.size / axis.lanes;
  }
  for (Axis& axis : axes) {
    if (axis.is_fed_back || !axis.is_read_out) continue;
    if (axis.lanes == 1) add_lanes(axis);
    columns *= axis.registers = largest_divisor(axis.size / axis.lanes, kWantedColumns / columns);
    add_lanes(axis);
  }
}

Tiling tile(int width, const Wishes& wishes) {
  std::vector<Axis> axes = find_axes(width, wishes);
  auto outside = axes.begin();
  for (; outside != axes.end() && outside->unit < wishes.window; ++outside) {
    outside->registers = outside->size;
  }
  if (outside != axes.end()) deal_out({outside, axes.end()}, outside->unit);

  Tiling tiling;
  for (const Axis& axis : axes) {
    const int in_warp = axis.lanes * axis.registers;
    tiling.digits.insert(tiling.digits.end(),
                         {{Kind::kLane, axis.lanes, axis.unit},
                          {Kind::kRegister, axis.registers, axis.unit * axis.lanes},
                          {Kind::kRest, axis.size / in_warp, axis.unit * in_warp}});
  }
  std::erase_if(tiling.digits, [](const Tiling::Digit& digit) { return digit.size == 1; });
  return tiling;
}

}  // namespace

int Tiling::length_in_warp(Along along) const {
  int length = 1;
  for (const Digit& digit : digits) {
    if (digit.unit == along.inner * length && digit.kind != Kind::kRest &&
        along.length / length % digit.size == 0) {
      length *= digit.size;
    }
  }
  return length;
}

Tilings choose_tilings(const ir::Graph& graph) {
  Tilings tilings;
  for (const auto& [width, wishes] : collect_wishes(graph)) tilings[width] = tile(width, wishes);
  return tilings;
}

ir::Graph split_reductions(const ir::Graph& graph, const Tilings& tilings) {
  const std::vector<bool> read_outs = find_read_outs(graph);
  return ir::Rewriter::run(graph, [&](ir::Rewriter& to, NodeId id) -> ir::Expr {
    if (!read_outs[id]) return {};
    const Node& node = graph[id];
    const ir::Expr terms = to[node.inputs[0]];
    const auto [length, inner] = node.along;
    const int part = tilings.at(terms.width()).length_in_warp(node.along);
    ir::Builder& builder = to.builder();
    return builder.reduce(node.op, builder.reduce(node.op, terms, {part, inner}),
                          {length / part, inner});
  });
}

int widest_state(const ir::Graph& graph) {
  int widest = 0;
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kState) widest = std::max(widest, node.width);
  }
  return widest;
}

}  // namespace tenter::cuda
