// The passes for one recorded graph. Each is built on first use and shared by all threads.
#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <typeindex>

#include "cells/runtime/pass.h"
#include "cells/passes/saving.h"

namespace tenter::runtime {

class CompiledStep {
 public:
  struct Forward {
    Pass pass;
    std::vector<passes::SavedValue> saved;
    // See graph/activity.h.
    passes::SlotSet active_results, read_in_backward, saved_by_loop;
  };

  struct Backward {
    Pass pass;
    // As in passes::Derivative.
    std::vector<bool> reached;
    passes::SlotSet arguments;
  };

  CompiledStep(const ir::Graph& recorded, const ir::Slots& slots);

  const ir::Graph& recorded() const { return recorded_; }
  const ir::Graph& optimized() const { return optimized_; }
  const ir::Slots& slots() const { return slots_; }
  int64_t output_width() const { return output_width_; }

  // With no gradient wanted, it saves nothing. See passes::derive for the arguments.
  const Forward& forward(const passes::SlotSet& wanted);
  const Backward& backward(const passes::SlotSet& wanted, const passes::SlotSet& given,
                           bool keep_zeros = false);

  // How many recordings of this graph by a type of cell have agreed. See trust.h.
  std::atomic<int64_t>& agreements(const std::type_info& cell);
  // An estimate of its memory, with the passes so far.
  size_t bytes() const { return bytes_; }

 private:
  void count_bytes(const ir::Graph& graph, size_t per_node);

  ir::Graph recorded_;
  ir::Graph optimized_;
  ir::Slots slots_;
  int64_t output_width_;

  std::atomic<size_t> bytes_ = 0;

  std::mutex mutex_;
  std::map<std::type_index, std::atomic<int64_t>> agreements_;
  std::map<passes::SlotSet, std::unique_ptr<Forward>> forwards_;
  std::map<std::tuple<passes::SlotSet, passes::SlotSet, bool>, std::unique_ptr<Backward>> backwards_;
};

}  // namespace tenter::runtime
