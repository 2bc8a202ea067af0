#include "cells/cpu/schedule.h"

#include <algorithm>
#include <limits>
#include <tuple>

#include "cells/cpu/kernel_choice.h"
#include "cells/passes/simplify.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;
using passes::Phase;

// From here, a row takes long enough that nothing is gained by taking many at once.
constexpr int kWideRow = 1024;

class Scheduler {
 public:
  explicit Scheduler(Form form)
      : form_(std::move(form)), nests_(form_.size()), is_sunk_(form_.size()) {}

  Schedule run() && {
    choose_storage();
    find_wide_values();
    while (move_into_loop()) {
    }
    find_per_band();
    std::vector<Group> groups = make_groups();
    return {std::move(form_), std::move(nests_), std::move(groups)};
  }

 private:
  void choose_storage() {
    for (NestId id = 0; id < form_.size(); ++id) {
      const Nest& nest = form_[id];
      if (is_sink(nest.op) || nest.op == Op::kVector) {
        nests_[id].storage = Storage::kNone;
      } else if (nest.op == Op::kView && nest.loads[0].strides == loops::Ints{0} &&
                 (nest.level != ir::Level::kUniform || nest.width > kShortRow)) {
        nests_[id].storage = Storage::kSplat;
      }
      for (const Load& load : reads_of(form_, nest)) {
        Storage& storage = nests_[load.from].storage;
        if (storage == Storage::kNone || !is_dense(nest)) storage = Storage::kWhole;
      }
    }
  }

  // A value that is no wider than a product's is kept for many rows beside that anyway.
  void find_wide_values() {
    int narrow = kWideRow - 1;
    for (const ir::Weight& weight : form_.weights)
      narrow = std::max({narrow, weight.rows, weight.columns()});
    for (NestId id = 0; id < form_.size(); ++id) {
      nests_[id].is_wide = form_[id].width > narrow && nests_[id].storage == Storage::kWhole &&
                           form_[id].level != ir::Level::kUniform;
    }
  }

  // Returns whether anything moved.
  bool move_into_loop() {
    bool moved = false;
    const auto move = [&](NestId id) {
      Phase& phase = form_.nests[id].phase;
      if (phase == Phase::kLoop) return;
      is_sunk_[id] = phase == Phase::kBefore;
      phase = Phase::kLoop;
      moved = true;
    };
    const auto settle = [&](NestId id) {
      for (const Load& load : form_[id].loads) {
        const Phase from = form_[load.from].phase;
        if (from > form_[id].phase || (from < form_[id].phase && nests_[load.from].is_wide)) {
          move(load.from);
          move(id);
        }
      }
    };
    for (NestId id = 0; id < form_.size(); ++id) settle(id);
    for (NestId id = form_.size() - 1; id >= 0; --id) settle(id);
    return moved;
  }

  void find_per_band() {
    // After the loop, a value must have a row for each step.
    std::vector<bool> is_read_after(form_.size());
    for (const Nest& nest : form_.nests) {
      if (nest.phase != Phase::kAfter) continue;
      for (const Load& load : nest.loads) is_read_after[load.from] = true;
    }
    const auto stays = [&](const Load& load) {
      return nests_[load.from].per_band || form_[load.from].phase == Phase::kSetup;
    };
    for (NestId id = 0; id < form_.size(); ++id) {
      nests_[id].per_band = is_sunk_[id] && !is_read_after[id] && form_[id].op != Op::kInput &&
                            std::ranges::all_of(form_[id].loads, stays);
    }
  }

  // The order of the form, but what has sunk into the loop comes just before its first reader.
  std::vector<NestId> order_by_demand() const {
    std::vector<NestId> order;
    std::vector<bool> is_ordered(form_.size());
    for (NestId root = 0; root < form_.size(); ++root) {
      if (is_sunk_[root]) continue;
      for (std::vector<NestId> path{root}; !path.empty();) {
        const auto& loads = form_[path.back()].loads;
        const auto* waiting =
            std::ranges::find_if(loads, [&](const Load& load) { return !is_ordered[load.from]; });
        if (waiting != loads.end()) {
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

  // Outside the loop, a source or sink takes a whole chunk at once.
  static bool is_row_wise(const Nest& nest) {
    if (has(nest.op, ir::kHasWeight) || nest.op == Op::kState) return false;
    return nest.phase == Phase::kLoop || !has(nest.op, ir::kSource | ir::kSink) ||
           nest.op == Op::kIota;
  }

  // For each nest, the most products on a path to it from the start of its phase.
  std::vector<int> depths() const {
    constexpr int kLast = std::numeric_limits<int>::max();
    std::vector<int> depths(form_.size());
    for (NestId id = 0; id < form_.size(); ++id) {
      const Nest& nest = form_[id];
      for (const Load& load : nest.loads) {
        if (part_of_run(load.from) == part_of_run(id))
          depths[id] = std::max(depths[id], depths[load.from]);
      }
      if (nest.op == Op::kProduct) ++depths[id];
      if (is_sink(nest.op) && !is_row_wise(nest)) depths[id] = kLast;
      // It may overwrite the state.
      if (nest.op == Op::kNext && nests_[nest.loads[1].from].is_wide) depths[id] = kLast;
    }
    return depths;
  }

  std::pair<Phase, bool> part_of_run(NestId id) const {
    return {form_[id].phase, !nests_[id].per_band};
  }

  std::vector<Group> make_groups() const {
    const std::vector<int> depth = depths();
    std::vector<NestId> order = order_by_demand();
    std::ranges::stable_sort(order, {}, [&](NestId id) {
      return std::tuple(part_of_run(id), depth[id], is_row_wise(form_[id]));
    });
    std::vector<Group> groups;
    for (const NestId id : order) {
      const bool row_wise = is_row_wise(form_[id]);
      const bool continues = row_wise && !groups.empty() && groups.back().row_wise &&
                             part_of_run(groups.back().nests[0]) == part_of_run(id);
      if (!continues) groups.push_back({form_[id].phase, nests_[id].per_band, row_wise, {}});
      groups.back().nests.push_back(id);
    }
    return groups;
  }

  Form form_;
  std::vector<ScheduledNest> nests_;
  std::vector<bool> is_sunk_;  // Moved from before the loop into it.
};

}  // namespace

Schedule make_schedule(const ir::Graph& pass) {
  return Scheduler(loops::make_form(passes::contract_gates(pass), takes_load)).run();
}

bool looks_up_table(const Form& form, const Nest& nest) {
  return nest.op == Op::kGather && form[nest.loads[0].from].op == Op::kVector;
}

std::span<const Load> reads_of(const Form& form, const Nest& nest) {
  const std::span<const Load> loads = nest.loads;
  if (nest.op == Op::kNext) return loads.first(1);
  return loads.subspan(looks_up_table(form, nest) ? 1 : 0);
}

}  // namespace tenter::cpu
