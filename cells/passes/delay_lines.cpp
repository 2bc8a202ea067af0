// A shift can be written as a cat, a roll, a write or a window on a longer cat. So this looks at no
// pattern of nodes, but follows each column through the nodes that only move columns.
#include "cells/passes/delay_lines.h"

#include <algorithm>
#include <map>
#include <set>

#include "cells/passes/simplify.h"

namespace tenter::passes {
namespace {

// A piece of a block is no longer than the shortest tap's delay, and has a fixed cost.
constexpr int kShortestTap = 8;
// Each tap is a copy of its own, so a step that reads much of a line had better shift it.
constexpr size_t kMostTaps = 256;
constexpr size_t kLeastPlacesPerTap = 4;

using NodeSet = std::vector<bool>;

struct Origin {
  NodeId node;
  int column;
};

int column_of(const ir::IndexMap& map, int index) {
  int column = map.offset();
  for (auto axis = map.axes().rbegin(); axis != map.axes().rend(); index /= axis++->size) {
    column += index % axis->size * axis->stride;
  }
  return column;
}

// The map that reads these columns, if there is one.
std::optional<ir::IndexMap> map_of(std::span<const int> columns) {
  const auto count = static_cast<int>(columns.size());
  ir::Axes axes;
  for (int unit = 1; unit < count; unit *= axes.front().size) {
    ir::Axis axis{2, columns[unit] - columns[0]};
    for (int next = 2 * unit; next < count && columns[next] - columns[next - unit] == axis.stride;
         next += unit) {
      ++axis.size;
    }
    axes.insert(axes.begin(), axis);
  }
  ir::IndexMap map(columns[0], axes);
  if (map.width() != count) return std::nullopt;
  for (int i = 0; i < count; ++i) {
    if (column_of(map, i) != columns[i]) return std::nullopt;
  }
  return map;
}

// As one view if it can be, and else as a cat of runs.
Expr pick_columns(Expr source, std::span<const int> columns) {
  Builder& builder = *source.builder;
  if (const auto map = map_of(columns)) return builder.view(source, *map);
  std::vector<Expr> runs;
  while (!columns.empty()) {
    size_t size = std::min<size_t>(2, columns.size());
    while (size < columns.size() && columns[size] - columns[size - 1] == columns[1] - columns[0]) {
      ++size;
    }
    runs.push_back(builder.view(source, *map_of(columns.first(size))));
    columns = columns.subspan(size);
  }
  return builder.cat(runs);
}

// The state of a line, and the sink that gives it its next value.
struct LineNodes {
  NodeId state;
  NodeId next;
};

// One node up from a view or a cat.
Origin origin_in_inputs(const Graph& graph, Origin at) {
  const Node& node = graph[at.node];
  if (node.op == Op::kView) return {node.inputs[0], column_of(node.map, at.column)};
  const NodeId* input = node.inputs.data();
  const auto share = [&] { return graph[*input].width / node.index; };
  const int block_width = node.width / node.index;
  int column = at.column % block_width;
  for (; column >= share(); ++input) column -= share();
  return {*input, (at.column / block_width * share()) + column};
}

// Some states, and the nodes that only move their columns: views, cats, and the kWhere with a fixed
// mask that a write to a strided part becomes.
class Carriers {
 public:
  Carriers(const Graph& graph, std::span<const LineNodes> lines)
      : graph_(graph), carries_(graph.size()), is_read_(graph.size()) {
    NodeSet shifts(graph.size());
    for (const auto [state, next] : lines) carries_[state] = shifts[next] = true;
    NodeSet is_fixed(graph.size());
    for (NodeId id = 0; id < graph.size(); ++id) {
      const Node& node = graph[id];
      const bool arranges = node.op == Op::kView || node.op == Op::kCat;
      is_fixed[id] = node.op == Op::kLiteral ||
                     (arranges && std::ranges::all_of(node.inputs, [&](NodeId in) -> bool {
                        return is_fixed[in];
                      }));
      if (arranges || (node.op == Op::kWhere && is_fixed[node.inputs[0]])) {
        carries_[id] = std::ranges::any_of(node.inputs, [&](NodeId in) { return carries(in); });
      }
    }
    for (NodeId id = graph.size() - 1; id >= 0; --id) {
      const bool reads_all = carries_[id] ? is_read_[id] && graph[id].op == Op::kCat : !shifts[id];
      if (!reads_all) continue;
      for (const NodeId input : graph[id].inputs) is_read_[input] = true;
    }
  }

  bool carries(NodeId id) const { return carries_[id]; }
  // Whether all of its columns are needed, and not only some for a view or the shift.
  bool is_read(NodeId id) const { return is_read_[id]; }

  // In one of the states, or in a node that carries none.
  Origin origin_of(NodeId id, int column) const {
    Origin origin{id, column};
    while (carries_[origin.node] && graph_[origin.node].op != Op::kState) {
      const Node& node = graph_[origin.node];
      if (node.op != Op::kWhere) {
        origin = origin_in_inputs(graph_, origin);
        continue;
      }
      Origin mask{node.inputs[0], origin.column};
      while (graph_[mask.node].op != Op::kLiteral) mask = origin_in_inputs(graph_, mask);
      origin.node = node.inputs[graph_[mask.node].literal != 0 ? 1 : 2];
    }
    return origin;
  }

  std::vector<Origin> origins_of(NodeId id) const {
    std::vector<Origin> origins(graph_[id].width);
    for (int i = 0; i < graph_[id].width; ++i) origins[i] = origin_of(id, i);
    return origins;
  }

  std::vector<Origin> origins_of_push(const DelayLine& line, NodeId next) const {
    const int newest = line.newest_first ? 0 : line.length - 1;
    std::vector<Origin> origins(line.width());
    for (int i = 0; i < line.width(); ++i) {
      origins[i] =
          origin_of(graph_[next].inputs[0],
                    ((i / line.inner * line.length + newest) * line.inner) + i % line.inner);
    }
    return origins;
  }

 private:
  const Graph& graph_;
  NodeSet carries_, is_read_;
};

int delay_at(const DelayLine& line, int column) {
  const int place = column / line.inner % line.length;
  return line.newest_first ? place + 1 : line.length - place;
}

// Only its shape.
std::optional<DelayLine> shift_of(const Graph& graph, LineNodes nodes, const Carriers& carriers,
                                  bool newest_first) {
  const int width = graph[nodes.state].width;
  // Counted from the old end: the column of the state that moves to column i, or -1.
  const auto source_of = [&](int i) {
    const auto mirrored = [&](int column) { return newest_first ? width - 1 - column : column; };
    const Origin origin = carriers.origin_of(graph[nodes.next].inputs[0], mirrored(i));
    return origin.node == nodes.state ? mirrored(origin.column) : -1;
  };
  const int inner = source_of(0);
  if (inner <= 0) return std::nullopt;
  int moved = 1;
  while (source_of(moved) == moved + inner) ++moved;
  const int period = moved + inner;
  if (period % inner != 0 || width % period != 0) return std::nullopt;
  for (int i = period; i < width; ++i) {
    if (i % period < moved && source_of(i) != i + inner) return std::nullopt;
  }
  return DelayLine{width / period, period / inner, inner, newest_first};
}

// Its taps have no slots yet.
std::optional<DelayLine> line_of(const Graph& graph, LineNodes nodes) {
  const Carriers carriers(graph, {&nodes, 1});
  std::optional<DelayLine> line = shift_of(graph, nodes, carriers, /*newest_first=*/false);
  if (!line) line = shift_of(graph, nodes, carriers, /*newest_first=*/true);
  if (!line || line->length < kShortestTap) return std::nullopt;

  std::set<int> delays;
  const auto note = [&](const std::vector<Origin>& origins) {
    for (const auto [node, column] : origins) {
      if (node == nodes.state) delays.insert(delay_at(*line, column));
    }
  };
  note(carriers.origins_of_push(*line, nodes.next));
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (carriers.carries(id) && carriers.is_read(id)) note(carriers.origins_of(id));
  }
  if (delays.size() > std::min(kMostTaps, line->length / kLeastPlacesPerTap)) return std::nullopt;
  line->state = {graph[nodes.state].index, graph[nodes.next].index};
  for (const int delay : delays) {
    if (delay < kShortestTap) {
      line->recent = delay;
    } else {
      line->taps.push_back({delay});
    }
  }
  return line;
}

Signature with_slots_for(std::vector<DelayLine>& lines, const Signature& signature) {
  std::vector<ir::Port> ports(signature.size());
  for (int slot = 0; slot < signature.size(); ++slot) ports[slot] = signature[slot];
  for (const DelayLine& line : lines) {
    for (const int slot : {line.state.first, line.state.last}) {
      ports[slot].width = line.recent * line.width();
      if (line.recent == 0) ports[slot].role = ir::Role::kConstant;  // Which nothing reads.
    }
  }
  Signature extended;
  for (const ir::Port& port : ports) extended.add(port);
  for (DelayLine& line : lines) {
    for (DelayLine::Tap& tap : line.taps) tap.slot = extended.add({ir::Role::kInput, line.width()});
    line.push_slot = extended.add({ir::Role::kOutput, line.width()});
  }
  return extended;
}

class TapRewriter {
 public:
  TapRewriter(const Graph& graph, std::span<const LineNodes> nodes,
              std::span<const DelayLine> lines)
      : graph_(graph), carriers_(graph, nodes), lines_(graph.size()) {
    for (size_t i = 0; i < lines.size(); ++i)
      lines_[nodes[i].state] = lines_[nodes[i].next] = &lines[i];
  }

  Expr operator()(Rewriter& to, NodeId id) const {
    if (graph_[id].op == Op::kNext && lines_[id] != nullptr) return push(to, id);
    if (!carriers_.carries(id)) return {};
    if (!carriers_.is_read(id)) return to.builder().literal(0);  // Nothing will use it.
    return graph_[id].op == Op::kCat ? Expr{} : assemble(to, carriers_.origins_of(id));
  }

 private:
  static Expr recent_of(Builder& builder, const DelayLine& line) {
    return builder.source(Op::kState, line.recent * line.width(), line.state.first);
  }

  static Expr delayed(Builder& builder, const DelayLine& line, int delay) {
    const int width = line.width();
    if (delay <= line.recent)
      return builder.slice(recent_of(builder, line), (line.recent - delay) * width, width);
    const auto tap = std::ranges::lower_bound(line.taps, delay, {}, &DelayLine::Tap::delay);
    return builder.source(Op::kInput, width, tap->slot);
  }

  Expr assemble(Rewriter& to, const std::vector<Origin>& origins) const {
    std::vector<Expr> sources;
    std::map<NodeId, int> starts;  // In the cat of the sources.
    int width = 0;
    std::vector<int> columns;
    columns.reserve(origins.size());
    for (auto [node, column] : origins) {
      Expr source = to[node];
      if (const DelayLine* line = lines_[node]) {
        source = delayed(to.builder(), *line, delay_at(*line, column));
        column = (column / (line->length * line->inner) * line->inner) + column % line->inner;
      }
      const auto [start, is_new] = starts.try_emplace(source.id, width);
      if (is_new) width += sources.emplace_back(source).width();
      columns.push_back(start->second + column);
    }
    return pick_columns(to.builder().cat(sources), columns);
  }

  Expr push(Rewriter& to, NodeId next) const {
    const DelayLine& line = *lines_[next];
    Builder& builder = to.builder();
    const Expr pushed = assemble(to, carriers_.origins_of_push(line, next));
    builder.sink(Op::kStore, {pushed}, line.push_slot);
    if (line.recent == 0) return pushed;
    std::vector<Expr> kept;
    for (int delay = line.recent - 1; delay > 0; --delay)
      kept.push_back(delayed(builder, line, delay));
    kept.push_back(pushed);
    builder.sink(Op::kNext, {builder.cat(kept), recent_of(builder, line)}, line.state.last);
    return pushed;
  }

  const Graph& graph_;
  Carriers carriers_;
  std::vector<const DelayLine*> lines_;  // At their LineNodes.
};

}  // namespace

std::optional<StepWithTaps> take_out_delay_lines(const Graph& recorded,
                                                 const Signature& signature) {
  const Graph graph = keep_only_values(recorded);
  std::vector<LineNodes> nodes;
  std::vector<DelayLine> lines;
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op != Op::kNext) continue;
    const LineNodes own{graph[id].inputs[1], id};
    if (std::optional<DelayLine> line = line_of(graph, own)) {
      nodes.push_back(own);
      lines.push_back(*std::move(line));
    }
  }
  if (lines.empty()) return std::nullopt;
  Signature extended = with_slots_for(lines, signature);
  Graph rewritten = ir::prune(Rewriter::run(graph, TapRewriter(graph, nodes, lines)));
  return StepWithTaps{std::move(rewritten), std::move(extended), std::move(lines)};
}

}  // namespace tenter::passes
