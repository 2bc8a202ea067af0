#include "cells/cpu/homes.h"

#include <algorithm>

#include "cells/cpu/compilable.h"
#include "cells/cpu/kernel_choice.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

class HomeFinder {
 public:
  explicit HomeFinder(const Timetable& timetable)
      : form_(timetable.form),
        nests_(timetable.nests),
        has_machine_code_(timetable.has_machine_code()),
        homes_(form_.size()),
        positions_(form_.size()),
        readers_(form_.size()),
        is_overwritten_(form_.size()) {
    for (int position = 0; const Group& group : timetable.groups) {
      for (const NestId id : group.nests) {
        positions_[id] = position++;
        for (const Load& load : reads_of(form_, form_[id])) readers_[load.from].push_back(id);
      }
    }
  }

  std::vector<Home> run() && {
    for (NestId id = 0; id < form_.size(); ++id) {
      if (form_[id].op == Op::kNext) place_next(id);
    }
    for (NestId id = form_.size() - 1; id >= 0; --id) {
      const Nest& nest = form_[id];
      if (homes_[id].owner < 0) homes_[id].owner = id;
      if (nest.op == Op::kCat && nest.index == 1) place_pieces(id);
      // A product adds to its addend where that lies, which halves the scratch that a step touches.
      if (nest.op == Op::kProduct && nest.loads.size() == 2 && has_one_reader(nest.loads[1]) &&
          !nests_[id].is_compiled) {
        try_place(nest.loads[1], id, homes_[id]);
        is_overwritten_[nest.loads[1].from] = true;
      }
    }
    return std::move(homes_);
  }

 private:
  bool has_one_reader(const Load& load) const { return readers_[load.from].size() == 1; }

  void place_next(NestId id) {
    const NestId state = form_[id].loads[1].from;
    const bool in_place = (nests_[state].is_wide || has_machine_code_) && is_dead_before(state, id);
    homes_[state] = {state, 0, in_place};
    homes_[id] = {state, 0, true};
    try_place(form_[id].loads[0], id, homes_[id]);
  }

  void place_pieces(NestId id) {
    Home home = homes_[id];
    for (int offset = 0; const Load& piece : form_[id].loads) {
      const int end = offset + piece.width;
      // A kernel also writes its padding, which must not land on a neighbour.
      const bool fits =
          offset % kColumnAlignment == 0 && (end % kColumnAlignment == 0 || end == form_[id].width);
      // A piece that others read too must outlast the product that overwrites this cat.
      if (fits && (!is_overwritten_[id] || has_one_reader(piece))) try_place(piece, id, home);
      offset = end;
      home.offset += piece.width;
    }
  }

  // Whether no later nest needs the state, if `writer` overwrites it.
  bool is_dead_before(NestId state, NestId writer) const {
    const Nest& nest = form_[writer];
    const auto is_safe = [&](const Load& load) {
      return load.from != state || (load.width == form_[state].width && can_overwrite(nest, load));
    };
    return std::ranges::all_of(readers_[state], [&](NestId reader) {
      if (nests_[writer].is_compiled && nests_[reader].sweep == nests_[writer].sweep)
        return is_dead_in_sweep(state, reader, writer);
      return reader == writer ? std::ranges::all_of(nest.loads, is_safe)
                              : positions_[reader] < positions_[writer];
    });
  }

  // A sweep takes a vector through all of its nests before it takes the next.
  bool is_dead_in_sweep(NestId state, NestId reader, NestId writer) const {
    const auto is_safe = [&](const Load& load) {
      return load.from != state || is_in_step(form_, form_[reader], load);
    };
    return positions_[reader] <= positions_[writer] &&
           pattern_of(form_[writer]) != Pattern::kAcross &&
           std::ranges::all_of(reads_of(form_, form_[reader]), is_safe);
  }

  bool stays_in_phase(NestId id, NestId of) const {
    const auto is_there = [&](NestId each) { return form_[each].phase == form_[of].phase; };
    return is_there(id) && std::ranges::all_of(readers_[id], is_there);
  }

  void try_place(const Load& load, NestId inside, Home home) {
    const NestId id = load.from;
    const Nest& value = form_[id];
    const bool is_whole = load.width == value.width &&
                          written_width(value) == round_up(value.width, kColumnAlignment);
    const bool has_same_rows =
        (value.level == ir::Level::kUniform) == (form_[inside].level == ir::Level::kUniform) &&
        nests_[id].per_band == nests_[inside].per_band;
    if (homes_[id].owner >= 0 || value.op == Op::kState || !is_whole || !has_same_rows) return;
    if (!nests_[id].is_in_scratch()) return;
    const bool is_in_place = homes_[home.owner].is_next;
    if ((nests_[home.owner].is_wide || is_in_place) && !stays_in_phase(id, home.owner)) return;
    if (is_in_place && !is_dead_before(home.owner, id)) return;
    homes_[id] = home;
  }

  const loops::Form& form_;
  const std::vector<TimedNest>& nests_;
  bool has_machine_code_;
  std::vector<Home> homes_;
  std::vector<int> positions_;                // In running order.
  std::vector<std::vector<NestId>> readers_;  // Once for each load.
  std::vector<bool> is_overwritten_;
};

}  // namespace

std::vector<Home> find_homes(const Timetable& timetable) { return HomeFinder(timetable).run(); }

}  // namespace tenter::cpu
