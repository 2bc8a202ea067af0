#include "cells/cpu/split.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "cells/cpu/kernel_choice.h"

namespace tenter::cpu {
namespace {

using ir::Op;
using loops::Load;
using loops::Nest;
using loops::NestId;

// A few parts of floats share the L1 cache. Narrower ones would not repay their instructions.
constexpr int kWidestPart = 1024;
constexpr int kNarrowestPart = 512;
// Each part has instructions of its own, so a huge value gets wider ones.
constexpr int kMostParts = 64;

int iterations(const Nest& nest) {
  return is_reduction(nest) ? nest.width * nest.along.length : nest.width;
}

// Keeps the innermost `size` iterations of the loops, from number `first` on.
bool cut_loops(Nest& nest, int first, int size) {
  auto axis = std::ssize(nest.axes) - 1;
  int inside = 1;
  while (inside * nest.axes[axis] < size) inside *= nest.axes[axis--];
  if (size % inside != 0 || inside * nest.axes[axis] % size != 0) return false;
  for (Load& load : nest.loads) {
    int position = first / inside;
    for (auto outer = axis; outer >= 0; position /= nest.axes[outer--]) {
      load.offset += position % nest.axes[outer] * load.strides[outer];
    }
    load.strides.erase(load.strides.begin(), load.strides.begin() + axis);
  }
  nest.axes.erase(nest.axes.begin(), nest.axes.begin() + axis);
  nest.axes[0] = size / inside;
  if (!is_reduction(nest)) return true;
  if (axis > nest.first_reduced) return false;
  nest.first_reduced -= axis;
  nest.end_reduced -= axis;
  nest.along.length = nest.axes[nest.first_reduced];
  nest.width = size / nest.along.length;
  return has_reduction_kernel(nest);
}

// The nest of `size` iterations from number `first` on, if they are one. It loads what `whole`
// does.
std::optional<Nest> part_of(const Nest& whole, int first, int size) {
  Nest part = whole;
  part.width = size;
  for (Load& load : part.loads) load.width = size;
  if (!whole.axes.empty()) return cut_loops(part, first, size) ? std::optional(part) : std::nullopt;
  if (!is_column_wise_access(whole.op)) return std::nullopt;
  for (Load& load : part.loads) load.offset += first;
  return part;
}

class Splitter {
 public:
  explicit Splitter(const Timetable& timetable)
      : form_(timetable.form),
        nests_(timetable.nests),
        leaders_(form_.size()),
        new_ids_(form_.size()) {}

  Timetable run() && {
    std::map<NestId, int> part_counts;
    for (const auto& [leader, members] : find_families())
      part_counts[leader] = count_parts(members);
    result_.form.weights = form_.weights;
    for (NestId id = 0; id < form_.size(); ++id) {
      const NestId leader = leader_of(id);
      TimedNest timed = nests_[id];
      timed.family = leader;
      if (part_counts[leader] > 0) {
        add_parts(id, timed, part_counts[leader]);
      } else {
        timed.family = id;
        Nest nest = form_[id];
        for (Load& load : nest.loads) load.from = new_ids_[load.from][0];
        new_ids_[id] = {add(std::move(nest), timed)};
      }
    }
    return std::move(result_);
  }

 private:
  NestId leader_of(NestId id) {
    while (leaders_[id] != id) id = leaders_[id] = leaders_[leaders_[id]];
    return id;
  }

  // The nests that wide values connect, by the first of each set.
  std::map<NestId, std::vector<NestId>> find_families() {
    std::iota(leaders_.begin(), leaders_.end(), 0);
    for (NestId id = 0; id < form_.size(); ++id) {
      for (const Load& load : form_[id].loads) {
        if (!nests_[load.from].is_wide) continue;
        const auto [first, second] = std::minmax({leader_of(id), leader_of(load.from)});
        leaders_[second] = first;
      }
    }
    std::map<NestId, std::vector<NestId>> families;
    for (NestId id = 0; id < form_.size(); ++id) {
      if (nests_[leader_of(id)].is_wide) families[leader_of(id)].push_back(id);
    }
    return families;
  }

  bool can_split(NestId id, int count) const {
    const Nest& whole = form_[id];
    if (iterations(whole) % count != 0) return false;
    const int size = iterations(whole) / count;
    for (int index = 0; index < count; ++index) {
      const std::optional<Nest> part = part_of(whole, index * size, size);
      if (!part || (nests_[id].is_wide && part->width * count != whole.width)) return false;
      for (const Load& load : part->loads) {
        const int each = form_[load.from].width / count;
        if (nests_[load.from].is_wide && !reads_within(*part, load, index * each, each))
          return false;
      }
    }
    return true;
  }

  // 0 if they stay whole.
  int count_parts(const std::vector<NestId>& family) const {
    int widest = 0;
    for (const NestId id : family) widest = std::max(widest, iterations(form_[id]));
    const int fewest = std::min<int>(kMostParts / 2, divide_up(widest, kWidestPart));
    const int most = std::min(kMostParts, widest / kNarrowestPart);
    for (int count = fewest; count > 1 && count <= most; ++count) {
      const auto splits = [&](NestId id) { return can_split(id, count); };
      if (widest % (count * kColumnAlignment) == 0 && std::ranges::all_of(family, splits))
        return count;
    }
    return 0;
  }

  NestId add(Nest nest, TimedNest timed) {
    result_.form.nests.push_back(std::move(nest));
    result_.nests.push_back(timed);
    return result_.form.size() - 1;
  }

  void add_parts(NestId id, TimedNest timed, int count) {
    const Nest& whole = form_[id];
    const int size = iterations(whole) / count;
    std::vector<NestId> parts;
    for (timed.part = 0; timed.part < count; ++timed.part) {
      Nest part = *part_of(whole, timed.part * size, size);
      for (Load& load : part.loads) {
        const bool is_split = nests_[load.from].is_wide;
        if (is_split) load.offset -= timed.part * (form_[load.from].width / count);
        load.from = new_ids_[load.from][is_split ? timed.part : 0];
      }
      parts.push_back(add(std::move(part), timed));
    }
    new_ids_[id] = timed.is_wide || is_sink(whole.op) ? parts : std::vector{join(whole, parts)};
  }

  // A result that is not wide, from its parts.
  NestId join(const Nest& whole, std::span<const NestId> parts) {
    const size_t per_result = whole.along.length / result_.form[parts[0]].along.length;
    Nest cat{.op = Op::kCat,
             .width = whole.width,
             .index = 1,
             .level = whole.level,
             .phase = whole.phase};
    for (size_t first = 0; first < parts.size(); first += per_result) {
      const NestId piece = combine(whole, parts.subspan(first, per_result));
      cat.loads.push_back({piece, 0, result_.form[piece].width});
    }
    return cat.loads.size() == 1 ? cat.loads[0].from : add(cat, result_.nests[parts.back()]);
  }

  // In halves, as the kernels do.
  NestId combine(const Nest& whole, std::span<const NestId> parts) {  // NOLINT(misc-no-recursion)
    if (parts.size() == 1) return parts[0];
    const int width = result_.form[parts[0]].width;
    const NestId left = combine(whole, parts.first(parts.size() / 2));
    const NestId right = combine(whole, parts.subspan(parts.size() / 2));
    return add({.op = whole.op == Op::kSum ? Op::kAdd : Op::kMaximum,
                .width = width,
                .axes = {width},
                .loads = {{left, 0, width, {1}}, {right, 0, width, {1}}},
                .level = whole.level,
                .phase = whole.phase},
               result_.nests[right]);
  }

  const loops::Form& form_;
  const std::vector<TimedNest>& nests_;
  std::vector<NestId> leaders_;
  std::vector<std::vector<NestId>> new_ids_;  // One for each part of a value.
  Timetable result_;
};

}  // namespace

bool is_column_wise_access(Op op) {
  return has(op, ir::kReadsSlot | ir::kSink) && !has(op, ir::kTakesIndex | ir::kHasWeight);
}

bool reads_within(const Nest& nest, const Load& load, int first, int size) {
  int lowest = load.offset;
  int highest = load.offset + (nest.axes.empty() ? load.width - 1 : 0);
  for (size_t axis = 0; axis < nest.axes.size(); ++axis) {
    (load.strides[axis] < 0 ? lowest : highest) += (nest.axes[axis] - 1) * load.strides[axis];
  }
  return lowest >= first && highest < first + size;
}

Timetable split_wide_values(const Timetable& timetable) { return Splitter(timetable).run(); }

}  // namespace tenter::cpu
