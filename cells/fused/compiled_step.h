// The passes for one recorded graph. Each is built on first use and shared by all threads.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <typeindex>

#include "cells/fused/pass.h"
#include "cells/graph/saving.h"

namespace tenter::fused {

class CompiledStep {
 public:
  struct Forward {
    Pass pass;
    std::vector<graph::SavedValue> saved;
    // See graph/activity.h.
    graph::SlotSet active_results, read_in_backward, saved_by_loop;
  };

  struct Backward {
    Pass pass;
    // As in graph::Derivative.
    std::vector<bool> reached;
    graph::SlotSet arguments;
  };

  CompiledStep(const graph::Graph& recorded, const graph::Slots& slots);

  const graph::Graph& recorded() const { return recorded_; }
  const graph::Graph& optimized() const { return optimized_; }
  const graph::Slots& slots() const { return slots_; }
  int64_t output_width() const { return output_width_; }

  // With no gradient wanted, it saves nothing. See graph::derive for the arguments.
  const Forward& forward(const graph::SlotSet& wanted);
  const Backward& backward(const graph::SlotSet& wanted, const graph::SlotSet& given,
                           bool keep_zeros = false);

  // How many recordings of this graph by a type of cell have agreed. See trust.h.
  std::atomic<int64_t>& agreements(const std::type_info& cell);
  // An estimate of its memory, with the passes so far.
  size_t bytes() const { return bytes_; }

 private:
  void count_bytes(const graph::Graph& graph, size_t per_node);

  graph::Graph recorded_;
  graph::Graph optimized_;
  graph::Slots slots_;
  int64_t output_width_;

  std::atomic<size_t> bytes_ = 0;

  std::mutex mutex_;
  std::map<std::type_index, std::atomic<int64_t>> agreements_;
  std::map<graph::SlotSet, std::unique_ptr<Forward>> forwards_;
  std::map<std::tuple<graph::SlotSet, graph::SlotSet, bool>, std::unique_ptr<Backward>> backwards_;
};

}  // namespace tenter::fused
