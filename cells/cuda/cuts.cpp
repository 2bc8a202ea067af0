#include "cells/cuda/cuts.h"

namespace tenter::cuda {

ir::IndexMap map_of(const loops::Nest& nest, const loops::Load& load) {
  if (load.strides.empty()) return {load.offset, {{load.width, 1}}};
  ir::Axes axes;
  for (size_t i = 0; i < nest.axes.size(); ++i) axes.push_back({nest.axes[i], load.strides[i]});
  return {load.offset, axes};
}

Cuts cuts_within(const Cuts& cuts, const ir::IndexMap& map) {
  Cuts within;
  const auto end = cuts.upper_bound(map.highest());
  for (auto cut = cuts.upper_bound(map.lowest()); cut != end; ++cut) {
    within.insert(*cut - map.lowest());
  }
  return within;
}

Cuts find_cuts(const loops::Nest& nest, std::span<const Cuts> earlier) {
  Cuts cuts;
  int start = 0;
  for (const loops::Load& load : nest.loads) {
    if (start > 0) cuts.insert(start);
    for (const int cut : cuts_within(earlier[load.from], map_of(nest, load))) {
      cuts.insert(start + cut);
    }
    if (nest.op == ir::Op::kCat) start += load.width;
  }
  return cuts;
}

}  // namespace tenter::cuda
