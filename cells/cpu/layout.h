// Gives each value of a graph its columns in the scratch matrices.
#pragma once

#include <array>
#include <vector>

#include "cells/cpu/program.h"

namespace tenter::cpu {

struct Layout {
  std::vector<Place> places;  // By node.
  std::array<int64_t, kScopes> columns{};
};

// Slices share their input's columns. Where alignment allows, the pieces of a cat are computed in
// place, and so is a next state.
Layout lay_out(const ir::Graph& graph, const std::vector<ir::Stage>& stages);

}  // namespace tenter::cpu
