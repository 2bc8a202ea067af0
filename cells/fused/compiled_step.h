// The passes for one recorded graph. Each is built on first use and shared by all threads.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <tuple>

#include "cells/fused/pass.h"
#include "cells/graph/saving.h"

namespace tenter::fused {

class CompiledStep {
 public:
  struct Forward {
    Pass pass;
    std::vector<graph::SavedValue> saved;
  };

  struct Backward {
    Pass pass;
    // As in graph::Derivative.
    std::vector<bool> reached;
    graph::SlotSet arguments;
  };

  // From a process-wide cache, which compares whole graphs and not only their hashes.
  static std::shared_ptr<CompiledStep> find(const graph::Graph& recorded,
                                            const graph::Slots& slots);

  CompiledStep(const graph::Graph& recorded, const graph::Slots& slots);

  const graph::Graph& recorded() const { return recorded_; }
  const graph::Graph& optimized() const { return optimized_; }
  const graph::Slots& slots() const { return slots_; }
  int64_t output_width() const { return output_width_; }

  // With no gradient wanted, it saves nothing. See graph::derive for the arguments.
  const Forward& forward(const graph::SlotSet& wanted);
  const Backward& backward(const graph::SlotSet& wanted, const graph::SlotSet& given,
                           bool keep_zeros = false);

 private:
  graph::Graph recorded_;
  graph::Graph optimized_;
  graph::Slots slots_;
  int64_t output_width_;

  std::mutex mutex_;
  std::map<graph::SlotSet, std::unique_ptr<Forward>> forwards_;
  std::map<std::tuple<graph::SlotSet, graph::SlotSet, bool>, std::unique_ptr<Backward>> backwards_;
};

}  // namespace tenter::fused
