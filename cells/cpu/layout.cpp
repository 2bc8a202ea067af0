#include "cells/cpu/layout.h"

#include <algorithm>
#include <map>

#include "cells/ir/builder.h"

namespace tenter::cpu {
namespace {

using ir::Graph;
using ir::kNoNode;
using ir::Level;
using ir::Node;
using ir::NodeId;
using ir::Op;

// Where a value lies within the columns of the node that owns them.
struct Home {
  NodeId owner = kNoNode;
  int offset = 0;
  bool next_step = false;
};

// The stretch of the schedule in which an owner's columns are in use.
struct Lifetime {
  int first_stage = -1;
  int last_stage = -1;
  NodeId last_user = kNoNode;
};

std::vector<Home> find_homes(const Graph& graph) {
  const std::vector<int> uses = count_uses(graph);
  std::vector<Home> homes(graph.size());
  std::vector<bool> overwritten(graph.size());
  const auto try_place = [&](NodeId id, const Node& inside, Home home) {
    const Node& node = graph[id];
    const bool same_rows = (node.level == Level::kUniform) == (inside.level == Level::kUniform);
    if (homes[id].owner == kNoNode && same_rows && !is_alias(node.op) && node.op != Op::kState) {
      homes[id] = home;
    }
  };
  for (const Node& node : graph.nodes) {
    if (node.op == Op::kNext) try_place(node.inputs[0], node, {node.inputs[1], 0, true});
  }
  for (NodeId id = graph.size() - 1; id >= 0; --id) {
    const Node& node = graph[id];
    if (homes[id].owner == kNoNode) homes[id].owner = id;
    // A product adds to its addend where that lies, which halves the scratch that a step touches.
    if (node.op == Op::kProduct && node.inputs.size() == 2 && uses[node.inputs[1]] == 1) {
      try_place(node.inputs[1], node, homes[id]);
      overwritten[node.inputs[1]] = true;
    }
    if (node.op != Op::kCat) continue;
    for (int offset = 0; const NodeId piece : node.inputs) {
      const int end = offset + graph[piece].width;
      // A kernel also writes its padding, which must not land on a neighbour.
      const bool fits =
          offset % kColumnAlignment == 0 && (end % kColumnAlignment == 0 || end == node.width);
      // A piece that others read too must outlast the product that overwrites this cat.
      if (fits && (!overwritten[id] || uses[piece] == 1)) {
        try_place(piece, node, {homes[id].owner, homes[id].offset + offset, homes[id].next_step});
      }
      offset = end;
    }
  }
  for (NodeId id = 0; id < graph.size(); ++id) {
    if (!is_alias(graph[id].op)) continue;
    homes[id] = homes[graph[id].inputs[0]];
    homes[id].offset += graph[id].index;
  }
  return homes;
}

std::vector<bool> find_splats(const Graph& graph) {
  constexpr int kShortRow = 256;
  std::vector<bool> splat(graph.size());
  for (NodeId id = 0; id < graph.size(); ++id) {
    // A short row that the whole call shares costs little cache, and is quicker to read.
    const bool is_small = graph[id].level == Level::kUniform && graph[id].width <= kShortRow;
    splat[id] = graph[id].op == Op::kBroadcast && !is_small;
    if (is_elementwise(graph[id].op)) continue;
    for (const NodeId input : graph[id].inputs) splat[input] = false;
  }
  return splat;
}

// The owners whose columns a node reads or writes.
std::vector<NodeId> owners_touched(const Graph& graph, const std::vector<Home>& homes, NodeId id) {
  std::vector<NodeId> owners;
  if (is_alias(graph[id].op)) return owners;
  if (!is_sink(graph[id].op)) owners.push_back(homes[id].owner);
  for (const NodeId input : graph[id].inputs) owners.push_back(homes[input].owner);
  std::ranges::sort(owners);
  owners.erase(std::ranges::unique(owners).begin(), owners.end());
  return owners;
}

Scope choose_scope(const Node& owner, const ir::Stage& first, const ir::Stage& last) {
  if (owner.level == Level::kUniform) return Scope::kUniform;
  if (owner.op == Op::kState) return Scope::kChunk;
  if (&first == &last && first.row_wise) return Scope::kTile;
  const bool in_loop = first.phase == passes::Phase::kLoop && last.phase == passes::Phase::kLoop;
  return in_loop ? Scope::kStep : Scope::kChunk;
}

// Hands out columns, and reuses those of the tile to keep it small.
class Columns {
 public:
  int take(Scope scope, int64_t width) {
    if (scope == Scope::kTile) {
      if (auto reusable = free_in_tile_.extract(width)) return reusable.mapped();
    }
    int64_t& used = used_[static_cast<size_t>(scope)];
    used += width;
    return static_cast<int>(used - width);
  }

  void give_back(Place place, int64_t width) {
    if (place.scope == Scope::kTile) free_in_tile_.emplace(width, place.column);
  }

  // An odd number of cache lines, so that the rows of a column spread over all cache sets.
  std::array<int64_t, kScopes> strides() const {
    std::array<int64_t, kScopes> strides = used_;
    for (int64_t& stride : strides) stride |= kColumnAlignment;
    strides[static_cast<size_t>(Scope::kNext)] = strides[static_cast<size_t>(Scope::kChunk)];
    return strides;
  }

 private:
  std::array<int64_t, kScopes> used_{};
  std::multimap<int64_t, int> free_in_tile_;
};

}  // namespace

Layout lay_out(const Graph& graph, const std::vector<ir::Stage>& stages) {
  const std::vector<Home> homes = find_homes(graph);
  const std::vector<bool> splat = find_splats(graph);

  std::vector<Lifetime> lifetimes(graph.size());
  for (int stage = 0; stage < std::ssize(stages); ++stage) {
    for (const NodeId id : stages[stage].nodes) {
      for (const NodeId owner : owners_touched(graph, homes, id)) {
        const int first = lifetimes[owner].first_stage;
        lifetimes[owner] = {first < 0 ? stage : first, stage, id};
      }
    }
  }

  const auto padded_width = [&](NodeId owner) {
    return round_up(splat[owner] ? 1 : graph[owner].width, kColumnAlignment);
  };
  Columns columns;
  std::vector<Place> owned(graph.size());
  std::vector<bool> allocated(graph.size());
  for (const ir::Stage& stage : stages) {
    for (const NodeId id : stage.nodes) {
      const std::vector<NodeId> owners = owners_touched(graph, homes, id);
      for (const NodeId owner : owners) {
        if (allocated[owner]) continue;
        allocated[owner] = true;
        const Lifetime& life = lifetimes[owner];
        const Scope scope =
            choose_scope(graph[owner], stages[life.first_stage], stages[life.last_stage]);
        owned[owner] = {scope, splat[owner], columns.take(scope, padded_width(owner))};
      }
      for (const NodeId owner : owners) {
        if (lifetimes[owner].last_user == id) columns.give_back(owned[owner], padded_width(owner));
      }
    }
  }

  Layout layout{.columns = columns.strides()};
  for (const Home& home : homes) {
    Place place = owned[home.owner];
    place.column += home.offset;
    if (home.next_step) place.scope = Scope::kNext;
    layout.places.push_back(place);
  }
  return layout;
}

}  // namespace tenter::cpu
