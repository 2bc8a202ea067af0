#include "cells/cuda/storage.h"

#include <absl/hash/hash.h>

#include <algorithm>
#include <cstdint>

#include "cells/cuda/cuts.h"

namespace tenter::cuda {
namespace {

using ir::Op;
using loops::Form;
using loops::Load;
using loops::Nest;
using loops::NestId;

// A reduction of a whole row leaves all work on that row to one warp. Wider rows need more threads.
constexpr int64_t kMaxWarpRow = 16'384;
// Both can double with each operation, as in x + roll(x, 2^i). Storing a value resets them.
constexpr size_t kMaxRepeats = 256;  // Over all pieces, since each gets code of its own.
constexpr size_t kMaxCuts = 15;

// A nest that is computed for one column of a later one, and a fingerprint of the loads between the
// two. Equal fingerprints mean the same column, which a kernel computes once.
using Evaluation = std::pair<NestId, uint64_t>;
using Evaluations = std::vector<Evaluation>;  // Sorted.

Evaluations find_evaluations(const Form& form, NestId id, std::span<const Evaluations> earlier) {
  const Nest& nest = form[id];
  Evaluations all{{id, 0}};
  for (const Load& load : nest.loads) {
    const ir::IndexMap map = map_of(nest, load);
    for (const auto& [from, path] : earlier[load.from]) {
      if (nest.op == Op::kGather) {
        all.emplace_back(from, absl::HashOf(path, id, &load));
      } else {
        all.emplace_back(from, map.is_slice() ? path + map.offset() : absl::HashOf(path, map));
      }
    }
  }
  std::ranges::sort(all);
  all.erase(std::ranges::unique(all).begin(), all.end());
  return all;
}

size_t count_repeats(const Evaluations& all) {
  size_t repeats = 0;
  for (size_t i = 1; i < all.size(); ++i) repeats += all[i].first == all[i - 1].first ? 1 : 0;
  return repeats;
}

bool is_too_costly(const Nest& nest, const Cuts& cuts, const Evaluations& evaluations) {
  // What reads a cat often reads its pieces too, so storing that reader is what ends the growth.
  if (nest.op == Op::kCat) return nest.loads.size() > kMaxCuts + 1;
  return cuts.size() > kMaxCuts || (cuts.size() + 1) * count_repeats(evaluations) > kMaxRepeats;
}

bool has_wide_rows(const Form& form) {
  return std::ranges::any_of(form.nests, [](const Nest& nest) {
    const int64_t terms = is_reduction(nest.op) ? nest.along.length : 1;
    return nest.op != Op::kVector && nest.width * terms > kMaxWarpRow;
  });
}

// By nest: what is read of it by loads that cannot follow cuts.
std::vector<std::vector<ir::IndexMap>> find_uncut_reads(const Form& form, bool wide_rows) {
  std::vector<std::vector<ir::IndexMap>> reads(form.size());
  for (const Nest& nest : form.nests) {
    for (const Load& load : nest.loads) {
      if (follows_cuts(nest, load) && !(wide_rows && is_reduction(nest.op))) continue;
      reads[load.from].push_back(map_of(nest, load));
    }
  }
  return reads;
}

}  // namespace

bool needs_own_loop(const Nest& nest) {
  return nest.op == Op::kCumulate || nest.op == Op::kScatter ||
         (nest.op == Op::kCat && nest.index > 1) || (is_reduction(nest.op) && nest.width > 1);
}

bool follows_cuts(const Nest& nest, const Load& load) {
  const ir::IndexMap map = map_of(nest, load);
  if (map.lowest() == map.highest() || nest.op == Op::kCat) return true;
  return map.is_slice() && nest.op != Op::kGather && !needs_own_loop(nest);
}

std::vector<bool> choose_stored(const Form& form) {
  const bool wide_rows = has_wide_rows(form);
  const std::vector<std::vector<ir::IndexMap>> uncut_reads = find_uncut_reads(form, wide_rows);
  std::vector<bool> stored(form.size());
  std::vector<Cuts> cuts(form.size());
  std::vector<Evaluations> evaluations(form.size());
  for (NestId id = 0; id < form.size(); ++id) {
    const Nest& nest = form[id];
    if (has(nest.op, ir::kSource | ir::kSink | ir::kHasWeight)) continue;
    if (needs_own_loop(nest) || is_reduction(nest.op)) {
      stored[id] = needs_own_loop(nest) || wide_rows;
      continue;
    }
    Cuts own_cuts = find_cuts(nest, cuts);
    Evaluations own_evaluations = find_evaluations(form, id, evaluations);
    const auto meets_cut = [&](const ir::IndexMap& map) {
      return !cuts_within(own_cuts, map).empty();
    };
    stored[id] = is_too_costly(nest, own_cuts, own_evaluations) ||
                 std::ranges::any_of(uncut_reads[id], meets_cut);
    if (stored[id]) continue;
    cuts[id] = std::move(own_cuts);
    evaluations[id] = std::move(own_evaluations);
  }
  return stored;
}

}  // namespace tenter::cuda
