// What the lowering has to keep out of a loop, so that it can be a RegisterLoop.
#pragma once

#include <optional>
#include <vector>

#include "cells/cuda/tiling.h"
#include "cells/loops/form.h"

namespace tenter::cuda {

struct RegisterGoal {
  int widest_state = 0;
  bool has_products = false;  // In the loop.
  Tilings tilings;            // Empty if it has products.

  // Whether a thread program may compute this nest, which the next state does not need.
  bool takes(const loops::Nest& nest) const;
};

// Nothing if there is no state.
std::optional<RegisterGoal> choose_register_goal(const ir::Graph& graph);

// A thread's addresses cannot depend on an index, so an earlier stage looks up what the loop reads.
// Marks those gathers in `stored`, which is by nest.
void store_lookups(const loops::Form& form, std::vector<bool>& stored);

}  // namespace tenter::cuda
