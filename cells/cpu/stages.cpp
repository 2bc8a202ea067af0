#include "cells/cpu/stages.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>
#include <utility>

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;
using passes::Phase;

// The kNext of a wide state may overwrite it, so it takes the highest rank among the state's
// readers.
void rank_after_readers(const Timetable& timetable, std::vector<int>& ranks) {
  const loops::Form& form = timetable.form;
  std::vector<int> highest(form.size());
  for (NestId id = 0; id < form.size(); ++id) {
    for (const Load& load : form[id].loads)
      highest[load.from] = std::max(highest[load.from], ranks[id]);
  }
  for (NestId id = 0; id < form.size(); ++id) {
    if (form[id].op != Op::kNext) continue;
    const NestId state = form[id].loads[1].from;
    if (timetable.nests[state].is_wide) ranks[id] = highest[state];
  }
}

// The order of the form, but a family goes part by part, and a wide value that needs no state comes
// just before its first reader.
std::vector<NestId> order_by_demand(const Timetable& timetable) {
  const loops::Form& form = timetable.form;
  std::vector<int> families(form.size());
  std::ranges::transform(timetable.nests, families.begin(), &TimedNest::family);
  rank_after_readers(timetable, families);
  std::vector<NestId> roots(form.size());
  std::iota(roots.begin(), roots.end(), 0);
  std::ranges::stable_sort(roots, {}, [&](NestId id) {
    return std::tuple(families[id], timetable.nests[id].part, form[id].op == Op::kNext);
  });

  std::vector<NestId> order;
  std::vector<bool> is_ordered(form.size());
  const auto is_waiting = [&](const Load& load) { return !is_ordered[load.from]; };
  for (const NestId root : roots) {
    const bool is_lazy = timetable.nests[root].is_wide && form[root].level == ir::Level::kHoisted;
    if (is_lazy || is_ordered[root]) continue;
    for (std::vector<NestId> path{root}; !path.empty();) {
      const auto& loads = form[path.back()].loads;
      if (const auto* waiting = std::ranges::find_if(loads, is_waiting); waiting != loads.end()) {
        path.push_back(waiting->from);
      } else {
        is_ordered[path.back()] = true;
        order.push_back(path.back());
        path.pop_back();
      }
    }
  }
  return order;
}

// For each nest, the most products on a path to it from the start of its phase.
std::vector<int> find_depths(const Timetable& timetable) {
  std::vector<int> depths(timetable.form.size());
  for (NestId id = 0; id < timetable.form.size(); ++id) {
    const Nest& nest = timetable.form[id];
    for (const Load& load : nest.loads) {
      if (phase_of(timetable, load.from) != phase_of(timetable, id)) continue;
      depths[id] = std::max(depths[id], depths[load.from]);
    }
    if (nest.op == Op::kProduct) ++depths[id];
    if (is_sink(nest.op) && !is_row_wise(timetable, id))
      depths[id] = std::numeric_limits<int>::max();
  }
  rank_after_readers(timetable, depths);
  return depths;
}

}  // namespace

bool is_row_wise(const Timetable& timetable, NestId id) {
  const Nest& nest = timetable.form[id];
  if (has(nest.op, ir::kHasWeight) || nest.op == Op::kState) return false;
  if (!has(nest.op, ir::kSource | ir::kSink) || nest.op == Op::kIota) return true;
  return nest.phase == Phase::kLoop ||
         timetable.nests[is_sink(nest.op) ? nest.loads[0].from : id].is_wide;
}

std::pair<Phase, bool> phase_of(const Timetable& timetable, NestId id) {
  return {timetable.form[id].phase, !timetable.nests[id].per_band};
}

std::vector<Group> group_into_stages(const Timetable& timetable) {
  const std::vector<int> depths = find_depths(timetable);
  std::vector<NestId> order = order_by_demand(timetable);
  std::ranges::stable_sort(order, {}, [&](NestId id) {
    return std::tuple(phase_of(timetable, id), depths[id], is_row_wise(timetable, id));
  });
  std::vector<Group> groups;
  for (const NestId id : order) {
    const bool row_wise = is_row_wise(timetable, id);
    const bool continues = row_wise && !groups.empty() && groups.back().row_wise &&
                           phase_of(timetable, groups.back().nests[0]) == phase_of(timetable, id);
    if (!continues)
      groups.push_back({timetable.form[id].phase, timetable.nests[id].per_band, row_wise, {}});
    groups.back().nests.push_back(id);
  }
  return groups;
}

}  // namespace tenter::cpu
