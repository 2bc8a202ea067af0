// How the columns of a wide value are dealt out to threads, in a loop without products.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "cells/ir/graph.h"

namespace tenter::cuda {

// A thread owns all of a window this short, so that a step can shift it.
inline constexpr int kMaxWindow = 16;

// A column's number, written in digits of mixed sizes.
struct Tiling {
  struct Digit {
    enum class Kind : uint8_t {
      kLane,      // differs between lanes of a warp, and its size is a power of two
      kRegister,  // one thread has all its values
      kRest,      // differs between any threads
    };
    Kind kind;
    int size;
    int unit;  // The columns from one of its values to the next.

    bool is_in(ir::Along along) const {
      return unit >= along.inner && unit < along.inner * along.length;
    }
  };

  std::vector<Digit> digits;  // Innermost first. None has size 1.

  // How many neighbours along this axis lie in one warp.
  int length_in_warp(ir::Along along) const;
  bool has_in_warp(ir::Along along) const { return length_in_warp(along) == along.length; }
};

// By width.
using Tilings = std::map<int, Tiling>;

// A reduction that leads to the next state lies in one warp. Others do as far as there is room.
Tilings choose_tilings(const ir::Graph& graph);

// Makes two of each reduction of a state that is too long for a warp. The loop then stores the
// results of the first, and the second runs after it.
ir::Graph split_reductions(const ir::Graph& graph, const Tilings& tilings);

int widest_state(const ir::Graph& graph);

}  // namespace tenter::cuda
