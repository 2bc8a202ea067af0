#include "cells/cuda/register_goal.h"

#include <algorithm>

#include "cells/cuda/cuts.h"
#include "cells/cuda/storage.h"
#include "cells/passes/phases.h"

namespace tenter::cuda {

using ir::Op;
using loops::Load;
using loops::Nest;
using passes::Phase;

bool RegisterGoal::takes(const Nest& nest) const {
  if (is_reduction(nest.op)) {
    const auto tiling = tilings.find(nest.loads[0].width);
    return tiling != tilings.end() && tiling->first >= widest_state &&
           tiling->second.has_in_warp(nest.along);
  }
  if (nest.op == Op::kCat) {
    const auto is_like_first = [&](const Load& load) { return load.width == nest.loads[0].width; };
    return nest.index == 1 && std::ranges::all_of(nest.loads, is_like_first);
  }
  return nest.op != Op::kGather && !needs_own_loop(nest);
}

std::optional<RegisterGoal> choose_register_goal(const ir::Graph& graph) {
  RegisterGoal goal{.widest_state = widest_state(graph)};
  if (goal.widest_state == 0) return std::nullopt;
  const std::vector<Phase> phases = passes::assign_phases(graph);
  for (ir::NodeId id = 0; id < graph.size(); ++id) {
    if (graph[id].op == Op::kProduct && phases[id] == Phase::kLoop) goal.has_products = true;
  }
  if (!goal.has_products) goal.tilings = choose_tilings(graph);
  return goal;
}

void store_lookups(const loops::Form& form, std::vector<bool>& stored) {
  std::vector<bool> is_read(form.size());
  for (loops::NestId id = form.size() - 1; id >= 0; --id) {
    const Nest& nest = form[id];
    if (nest.level != ir::Level::kRecurrent) {
      if (is_read[id] && nest.op == Op::kGather) stored[id] = true;
      if (!is_read[id] || stored[id] || nest.op == Op::kProduct) continue;
    }
    for (const Load& load : nest.loads) is_read[load.from] = true;
  }
}

}  // namespace tenter::cuda
