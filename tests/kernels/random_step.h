// Random graphs on values of the shape [heads, keys, values], or on some of those axes.
#pragma once

#include <array>

#include "tests/kernels/step.h"
#include "tests/support/dice.h"

namespace tenter::testing {

struct StepRecipe {
  std::array<int, 3> sizes{};
  int operations = 1;
  bool has_products = false;
  // Only sums at the end go along the outermost axis, so rows can be cut into parts.
  bool keeps_heads_apart = false;
};

Step random_step(const StepRecipe& recipe, Dice& dice);

// After the passes that the runtime applies to a graph of its kind.
ir::Graph optimized(const ir::Graph& graph);

}  // namespace tenter::testing
