// Takes the states that only shift out of a step, so that a stream can keep them in ring buffers.
#pragma once

#include <optional>

#include "cells/passes/names.h"

namespace tenter::passes {

// A state of shape [outer, length, inner]. Each step moves it by one place along the middle axis,
// and pushes a new value of shape [outer, inner] in at the free end.
struct DelayLine {
  // The value that was pushed `delay` steps ago, as an input.
  struct Tap {
    int delay;
    int slot;
  };

  int outer = 0;
  int length = 0;
  int inner = 0;
  bool newest_first = false;

  ir::StateSlots state{};
  // The newest so many values stay a state, in the same slots and with the oldest first. Without
  // that, a short delay would cut each block into as many pieces.
  int recent = 0;
  std::vector<Tap> taps;  // The shortest delay first.
  int push_slot = 0;      // An output.

  int width() const { return outer * inner; }
};

struct StepWithTaps {
  Graph graph;  // Of values alone.
  Signature signature;
  std::vector<DelayLine> lines;
};

// Nothing if no state is a line of which the step reads only a few places. The slots of `signature`
// keep their numbers.
TENTER_API std::optional<StepWithTaps> take_out_delay_lines(const Graph& recorded,
                                                            const Signature& signature);

}  // namespace tenter::passes
