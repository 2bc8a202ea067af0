#include "cells/cpu/layout.h"

#include <algorithm>
#include <map>
#include <utility>

#include "cells/cpu/homes.h"
#include "cells/cpu/kernel_choice.h"
#include "cells/cpu/sweeps.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

// The stretch of the timetable in which an owner's columns are in use.
struct Lifetime {
  const Group* first = nullptr;
  const Group* last = nullptr;
  NestId last_user = -1;
};

// Hands out columns, the most recently freed first, since those are still cached.
class Columns {
 public:
  int64_t take(Scope scope, int64_t width) {
    std::vector<int64_t>& free = free_[{scope, width}];
    if (free.empty()) {
      int64_t& used = used_[static_cast<size_t>(scope)];
      return std::exchange(used, used + width);
    }
    const int64_t column = free.back();
    free.pop_back();
    return column;
  }

  void give_back(Place place, int64_t width) {
    free_[{place.scope, width}].push_back(place.column);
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
  std::map<std::pair<Scope, int64_t>, std::vector<int64_t>> free_;
};

class Allocator {
 public:
  explicit Allocator(const Timetable& timetable)
      : timetable_(timetable),
        form_(timetable.form),
        homes_(find_homes(timetable)),
        lifetimes_(form_.size()),
        owned_(form_.size()),
        is_live_(form_.size()) {}

  Layout run() && {
    for (const Group& group : timetable_.groups) {
      for (const NestId id : group.nests) {
        for (const NestId owner : owners_touched(id)) {
          Lifetime& life = lifetimes_[owner];
          life = {life.first == nullptr ? &group : life.first, &group, id};
        }
      }
    }
    // These last from step to step, so they share columns with nothing.
    for (NestId id = 0; id < form_.size(); ++id) {
      if (homes_[id].owner == id && outlives_step(id)) take(id);
    }
    for (const Group& group : timetable_.groups) {
      if (timetable_.nests[group.nests[0]].is_compiled) {
        for (const std::span<const NestId> sweep : sweeps_of(timetable_, group)) allocate(sweep);
      } else {
        for (const NestId id : group.nests) allocate(id);
      }
    }

    Layout layout{.columns = columns_.strides()};
    for (const Home& home : homes_) {
      Place place = owned_[home.owner].shifted(home.offset);
      if (home.is_next && place.scope == Scope::kChunk) place.scope = Scope::kNext;
      layout.places.push_back(place);
      layout.owners.push_back(home.owner);
    }
    return layout;
  }

 private:
  bool is_stored(NestId id) const { return timetable_.nests[id].is_in_scratch(); }
  bool is_splat(NestId id) const { return timetable_.nests[id].storage == Storage::kSplat; }
  int64_t width_of(NestId owner) const {
    return is_splat(owner) ? kColumnAlignment : written_width(form_[owner]);
  }
  bool outlives_step(NestId owner) const {
    return form_[owner].op == Op::kState ||
           (timetable_.nests[owner].per_band && !lifetimes_[owner].last->per_band);
  }

  // The owners whose columns a nest reads or writes.
  std::vector<NestId> owners_touched(NestId id) const {
    std::vector<NestId> owners;
    if (is_stored(id)) owners.push_back(homes_[id].owner);
    for (const Load& load : reads_of(form_, form_[id])) owners.push_back(homes_[load.from].owner);
    std::ranges::sort(owners);
    owners.erase(std::ranges::unique(owners).begin(), owners.end());
    return owners;
  }

  Scope scope_of(NestId owner) const {
    const auto [first, last, last_user] = lifetimes_[owner];
    if (form_[owner].level == ir::Level::kUniform) return Scope::kUniform;
    if (form_[owner].op == Op::kState) return homes_[owner].is_next ? Scope::kStep : Scope::kChunk;
    if (first == last && first->row_wise) return Scope::kTile;
    const bool in_loop =
        first->phase == passes::Phase::kLoop && last->phase == passes::Phase::kLoop;
    return in_loop ? Scope::kStep : Scope::kChunk;
  }

  void take(NestId owner) {
    const Scope scope = scope_of(owner);
    owned_[owner] = {scope, is_splat(owner), columns_.take(scope, width_of(owner))};
    is_live_[owner] = true;
  }

  void release_if_dead(NestId owner, NestId after) {
    if (!is_live_[owner] || lifetimes_[owner].last_user != after || outlives_step(owner)) return;
    columns_.give_back(owned_[owner], width_of(owner));
    is_live_[owner] = false;
  }

  bool may_overwrite(NestId id, NestId owner) const {
    const Nest& nest = form_[id];
    return homes_[id].owner == id && !is_splat(owner) &&
           std::ranges::all_of(nest.loads, [&](const Load& load) {
             const Home& home = homes_[load.from];
             return home.owner != owner ||
                    (home.offset + load.offset == 0 && can_overwrite(nest, load));
           });
  }

  void allocate(NestId id) {
    const std::vector<NestId> owners = owners_touched(id);
    const NestId result = homes_[id].owner;
    for (const NestId owner : owners) {
      if (owner != result && may_overwrite(id, owner)) release_if_dead(owner, id);
    }
    if (is_stored(id) && !is_live_[result]) take(result);
    for (const NestId owner : owners) release_if_dead(owner, id);
  }

  // All values of a sweep are in use at once.
  void allocate(std::span<const NestId> sweep) {
    for (const NestId id : sweep) {
      if (is_stored(id) && !is_live_[homes_[id].owner]) take(homes_[id].owner);
    }
    for (const NestId id : sweep) {
      for (const NestId owner : owners_touched(id)) release_if_dead(owner, id);
    }
  }

  const Timetable& timetable_;
  const loops::Form& form_;
  std::vector<Home> homes_;
  std::vector<Lifetime> lifetimes_;
  std::vector<Place> owned_;
  std::vector<bool> is_live_;
  Columns columns_;
};

}  // namespace

Layout lay_out(const Timetable& timetable) { return Allocator(timetable).run(); }

}  // namespace tenter::cpu
