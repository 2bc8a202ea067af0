#include "cells/runtime/compiled_step.h"

#include <algorithm>

#include "cells/ir/builder.h"
#include "cells/passes/simplify.h"

namespace tenter::runtime {
namespace {

// Rounded up from measurements. A pass also has its program, and the recording is the cache's key
// too.
constexpr size_t kBytesPerGraph = 4096;
constexpr size_t kBytesPerRecordedNode = 750;
constexpr size_t kBytesPerPassNode = 500;
// The CPU takes a wide value in parts, each with instructions of its own.
constexpr int kWidestSplit = 1 << 16;
constexpr int kColumnsPerByte = 5;

}  // namespace

CompiledStep::CompiledStep(const ir::Graph& recorded, ir::Signature signature)
    : recorded_(ir::prune(recorded)),
      optimized_(passes::optimize_forward(recorded_)),
      signature_(std::move(signature)) {
  count_bytes(recorded, kBytesPerRecordedNode);
}

SlotSet CompiledStep::every_result() const {
  SlotSet results(signature_.size());
  for (const int slot : signature_.results())
    results[slot] = signature_[slot].role != ir::Role::kFaults;
  return results;
}

void CompiledStep::count_bytes(const ir::Graph& graph, size_t per_node) {
  bytes_ += kBytesPerGraph + (graph.nodes.size() * per_node);
  for (const ir::Node& node : graph.nodes)
    bytes_ += std::min(node.width, kWidestSplit) / kColumnsPerByte;
}

std::atomic<int64_t>& CompiledStep::agreements(const std::type_info& author, size_t hook_authors) {
  const std::scoped_lock lock(mutex_);
  return agreements_[{author, hook_authors}];
}

const CompiledStep::Forward& CompiledStep::forward(const SlotSet& wanted) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Forward>& forward = forwards_[wanted];
  if (forward) return *forward;
  const passes::Derivative derivative =
      passes::derive(optimized_, signature_, wanted, every_result());
  const auto saved = passes::choose_saved(optimized_, derivative);
  ir::Graph pass = passes::forward_with_saving(optimized_, signature_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique): a Pass cannot move.
  forward.reset(
      new Forward{{std::move(pass), signature_, bytes_},
                  saved,
                  passes::active_results(recorded_, signature_, wanted),
                  passes::arguments_read(passes::backward_from_saved(derivative, signature_, saved),
                                         signature_),
                  passes::saved_by_loop(recorded_, wanted)});
  return *forward;
}

const Pass& CompiledStep::recomputation(const SlotSet& wanted) {
  const ir::Graph& whole = forward(wanted).pass.graph();
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Pass>& pass = recomputations_[wanted];
  if (!pass) {
    pass = std::make_unique<Pass>(passes::without_outputs(whole, signature_), signature_, bytes_);
    count_bytes(pass->graph(), kBytesPerPassNode);
  }
  return *pass;
}

const CompiledStep::Backward& CompiledStep::backward(const SlotSet& wanted, const SlotSet& given,
                                                     bool keep_zeros) {
  const std::vector<passes::SavedValue>& saved = forward(wanted).saved;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Backward>& backward = backwards_[{wanted, given, keep_zeros}];
  if (backward) return *backward;
  const passes::Derivative derivative =
      passes::derive(optimized_, signature_, wanted, given, keep_zeros);
  ir::Graph pass = passes::backward_from_saved(derivative, signature_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique)
  backward.reset(new Backward{
      {std::move(pass), signature_, bytes_}, given, derivative.reached, derivative.arguments});
  return *backward;
}

}  // namespace tenter::runtime
