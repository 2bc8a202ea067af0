#include "cells/cpu/sweeps.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <ranges>
#include <set>
#include <tuple>

#include "cells/cpu/compilable.h"
#include "cells/cpu/stages.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

// A longer sweep would spill most of its values anyway.
constexpr size_t kMostNestsInSweep = 256;
// From here on, a value that passes between sweeps costs a trip through the L2 cache.
constexpr int kWideSweep = 1024;

// One nest must run before another. Unless it is `tight`, they cannot share a sweep.
struct Edge {
  NestId nest;
  bool is_tight;
};

class Sweeper {
 public:
  explicit Sweeper(Timetable& timetable)
      : timetable_(timetable),
        form_(timetable.form),
        nests_(timetable.nests),
        readers_(form_.size()),
        before_(form_.size()),
        after_(form_.size()),
        ranks_(form_.size()),
        levels_(form_.size()),
        ties_(form_.size()) {}

  void run() && {
    std::vector<NestId> order = link();
    choose_ranks(order);
    std::ranges::stable_sort(order, {}, [&](NestId id) { return stage_of(id); });
    std::vector<Group>& groups = timetable_.groups;
    for (const NestId id : order) {
      if (nests_[id].storage == Storage::kSlot) continue;
      const bool row_wise = kind_of(id) != kSingle;
      if (!row_wise || groups.empty() || stage_of(groups.back().nests[0]) != stage_of(id))
        groups.push_back({form_[id].phase, nests_[id].per_band, row_wise, {}});
      groups.back().nests.push_back(id);
    }
    for (Group& group : groups) {
      if (kind_of(group.nests[0]) != kCompiled) continue;
      choose_levels(group.nests);
      form_sweeps(group.nests);
    }
    for (NestId id = 0; id < form_.size(); ++id) {
      if (stays_in_registers(id)) nests_[id].storage = Storage::kNone;
    }
  }

 private:
  // The stages of a phase take these turns, again and again. A nest's rank counts the turns.
  enum Kind : uint8_t { kSingle, kInterpreted, kCompiled, kKinds };

  Kind kind_of(NestId id) const {
    if (nests_[id].is_compiled) return nests_[id].storage == Storage::kSlot ? kSingle : kCompiled;
    return is_row_wise(timetable_, id) ? kInterpreted : kSingle;
  }
  std::tuple<std::pair<passes::Phase, bool>, int> stage_of(NestId id) const {
    return {phase_of(timetable_, id), ranks_[id]};
  }
  bool makes_each_vector(NestId id) const {
    return pattern_of(form_[id]) == Pattern::kEach || pattern_of(form_[id]) == Pattern::kAlong;
  }

  void add_edge(NestId from, NestId to, bool is_tight) {
    if (phase_of(timetable_, from) != phase_of(timetable_, to)) return;
    before_[to].push_back({from, is_tight});
    after_[from].push_back({to, is_tight});
  }

  // Returns an order that follows all edges. A kNext waits for the readers of its state, so that it
  // may overwrite that.
  std::vector<NestId> link() {
    std::vector<NestId> order(form_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_partition(order, [&](NestId id) { return form_[id].op != Op::kNext; });
    for (const NestId id : order) {
      const Nest& nest = form_[id];
      if (nest.op == Op::kNext) {
        for (const Edge& reader : readers_[nest.loads[1].from])
          add_edge(reader.nest, id, reader.is_tight);
      }
      for (const Load& load : reads_of(form_, nest)) {
        const bool in_step = is_in_step(form_, nest, load);
        readers_[load.from].push_back({id, in_step});
        add_edge(load.from, id, in_step && makes_each_vector(load.from));
      }
    }
    return order;
  }

  // As early as can be, but code that needs no state waits for its readers.
  void choose_ranks(const std::vector<NestId>& order) {
    for (const NestId id : order) {
      int rank = 0;
      for (const Edge& edge : before_[id]) rank = std::max(rank, ranks_[edge.nest]);
      ranks_[id] = rank + ((kind_of(id) + kKinds - (rank % kKinds)) % kKinds);
    }
    for (const NestId id : std::views::reverse(order)) {
      if (kind_of(id) != kCompiled || form_[id].level == ir::Level::kRecurrent ||
          after_[id].empty()) {
        continue;
      }
      int rank = std::numeric_limits<int>::max();
      for (const Edge& edge : after_[id]) rank = std::min(rank, ranks_[edge.nest]);
      ranks_[id] = rank - ((rank - kCompiled) % kKinds);
    }
  }

  int earliest_level(NestId id) const {
    int level = 0;
    for (const auto [other, is_tight] : before_[id]) {
      if (ranks_[other] == ranks_[id]) level = std::max(level, levels_[other] + (is_tight ? 0 : 1));
    }
    return level;
  }

  // Moves `source` up to the level of its `reader`, with all that must follow. It changes nothing
  // if that would push the reader on too.
  void try_to_tie(NestId source, NestId reader) {
    std::map<NestId, int> raised;  // Their levels before.
    for (std::vector<std::pair<NestId, int>> waiting{{source, levels_[reader]}};
         !waiting.empty();) {
      const auto [id, level] = waiting.back();
      waiting.pop_back();
      if (level <= levels_[id]) continue;
      if (id == reader) {
        for (const auto& [each, before] : raised) levels_[each] = before;
        return;
      }
      raised.try_emplace(id, std::exchange(levels_[id], level));
      for (const NestId other : ties_[id]) waiting.emplace_back(other, level);
      for (const auto [other, is_tight] : after_[id]) {
        if (ranks_[other] == ranks_[id]) waiting.emplace_back(other, level + (is_tight ? 0 : 1));
      }
    }
    ties_[source].push_back(reader);
    ties_[reader].push_back(source);
  }

  void tie_wide_nests(const std::vector<NestId>& nests) {
    for (const NestId id : nests) {
      if (iterations_of(form_[id]) < kWideSweep) continue;
      for (const auto [other, is_tight] : before_[id]) {
        if (is_tight && ranks_[other] == ranks_[id]) try_to_tie(other, id);
      }
    }
  }

  // Nests of one level may share a sweep. Wide ones are kept together first. Each other joins one
  // that it reads from if it can, and else comes as late as the states allow, where it is likely to
  // join a reader.
  void choose_levels(const std::vector<NestId>& nests) {
    for (const NestId id : nests) levels_[id] = earliest_level(id);
    tie_wide_nests(nests);
    int last = 0;
    for (const NestId id : nests) last = std::max(last, levels_[id]);
    for (const NestId id : std::views::reverse(nests)) {
      if (form_[id].op == Op::kNext || !ties_[id].empty()) continue;
      int& level = levels_[id] = last;
      for (const auto [other, is_tight] : after_[id]) {
        if (ranks_[other] == ranks_[id])
          level = std::min(level, levels_[other] - (is_tight ? 0 : 1));
      }
    }
    for (const NestId id : nests) {
      if (!ties_[id].empty()) continue;
      const int earliest = earliest_level(id);
      const auto is_there = [&](const Edge& edge) {
        return edge.is_tight && ranks_[edge.nest] == ranks_[id] && levels_[edge.nest] == earliest;
      };
      if (std::ranges::any_of(before_[id], is_there)) levels_[id] = earliest;
    }
  }

  void form_sweeps(std::vector<NestId>& nests) {
    struct Open {
      int sweep = -1;
      size_t size = 0;
      std::set<int> cuts;
    };
    std::map<std::pair<int, int>, Open> latest;  // By level and iterations.
    std::ranges::stable_sort(nests, {}, [&](NestId id) { return levels_[id]; });
    for (const NestId id : nests) {
      const Nest& nest = form_[id];
      if (pattern_of(nest) == Pattern::kWhole) {
        nests_[id].sweep = sweeps_++;
        continue;
      }
      Open& open = latest[{levels_[id], iterations_of(nest)}];
      const loops::Ints cuts = cuts_of(nest);
      open.cuts.insert(cuts.begin(), cuts.end());
      const auto clash = [](int inner, int outer) { return outer % inner != 0; };
      if (open.sweep < 0 || open.size == kMostNestsInSweep ||
          std::ranges::adjacent_find(open.cuts, clash) != open.cuts.end()) {
        open = {sweeps_++, 0, {cuts.begin(), cuts.end()}};
      }
      nests_[id].sweep = open.sweep;
      ++open.size;
    }
    std::ranges::stable_sort(nests, {}, [&](NestId id) { return nests_[id].sweep; });
  }

  bool stays_in_registers(NestId id) const {
    const auto is_in_sweep = [&](const Edge& reader) {
      return nests_[reader.nest].sweep == nests_[id].sweep;
    };
    return kind_of(id) == kCompiled && makes_each_vector(id) &&
           std::ranges::all_of(readers_[id], is_in_sweep);
  }

  Timetable& timetable_;
  const loops::Form& form_;
  std::vector<TimedNest>& nests_;
  std::vector<std::vector<Edge>> readers_;
  std::vector<std::vector<Edge>> before_, after_;  // Only within a phase.
  std::vector<int> ranks_;
  std::vector<int> levels_;                // Within a compiled stage.
  std::vector<std::vector<NestId>> ties_;  // Those that must have the same level.
  int sweeps_ = 0;
};

}  // namespace

void group_into_sweeps(Timetable& timetable) { Sweeper(timetable).run(); }

std::vector<std::span<const NestId>> sweeps_of(const Timetable& timetable, const Group& group) {
  std::vector<std::span<const NestId>> sweeps;
  for (auto first = group.nests.begin(); first != group.nests.end();) {
    const auto end = std::find_if(first, group.nests.end(), [&](NestId id) {
      return timetable.nests[id].sweep != timetable.nests[*first].sweep;
    });
    sweeps.emplace_back(std::exchange(first, end), end);
  }
  return sweeps;
}

}  // namespace tenter::cpu
