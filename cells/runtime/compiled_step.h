// The passes for one recorded graph. Each is built on first use and shared by all threads.
#pragma once

#include <tenter/export.h>

#include <atomic>
#include <map>
#include <memory>
#include <mutex>
#include <tuple>
#include <typeindex>

#include "cells/passes/saving.h"
#include "cells/runtime/pass.h"

namespace tenter::runtime {

using passes::SlotSet;

class TENTER_API CompiledStep {
 public:
  struct Forward {
    Pass pass;
    std::vector<passes::SavedValue> saved;
    // See passes/activity.h.
    SlotSet active_results, read_in_backward, saved_by_loop;
  };

  struct Backward {
    Pass pass;
    SlotSet given;  // The results whose gradients it reads.
    // As in passes::Derivative.
    std::vector<bool> reached;
    SlotSet arguments;
  };

  CompiledStep(const ir::Graph& recorded, ir::Signature signature);

  const ir::Graph& recorded() const { return recorded_; }
  const ir::Graph& optimized() const { return optimized_; }
  const ir::Signature& signature() const { return signature_; }
  // The results that can have a gradient.
  SlotSet every_result() const;

  // With no gradient wanted, it saves nothing. See passes::derive for the arguments.
  const Forward& forward(const SlotSet& wanted);
  const Forward& inference() { return forward(SlotSet(signature_.size())); }
  // Saves what forward() does, and gives no output.
  const Pass& recomputation(const SlotSet& wanted);
  const Backward& backward(const SlotSet& wanted, const SlotSet& given, bool keep_zeros = false);

  // How many recordings of this graph by the same authors have agreed. See trust.h.
  std::atomic<int64_t>& agreements(const std::type_info& author, size_t hook_authors);
  // An estimate of its memory, with the passes so far.
  size_t bytes() const { return bytes_; }

 private:
  void count_bytes(const ir::Graph& graph, size_t per_node);

  ir::Graph recorded_;
  ir::Graph optimized_;
  ir::Signature signature_;

  std::atomic<size_t> bytes_ = 0;

  std::mutex mutex_;
  std::map<std::pair<std::type_index, size_t>, std::atomic<int64_t>> agreements_;
  std::map<SlotSet, std::unique_ptr<Forward>> forwards_;
  std::map<SlotSet, std::unique_ptr<Pass>> recomputations_;
  std::map<std::tuple<SlotSet, SlotSet, bool>, std::unique_ptr<Backward>> backwards_;
};

}  // namespace tenter::runtime
