#include "cells/runtime/compiled_step.h"

#include <algorithm>

#include "cells/ir/builder.h"
#include "cells/passes/simplify.h"

namespace tenter::runtime {
namespace {

// Rounded up from measurements. A pass also has its program, and the recording is the cache's key
// too.
constexpr size_t kBytesPerGraph = 4096;
constexpr size_t kBytesPerRecordedNode = 500;
constexpr size_t kBytesPerPassNode = 400;

}  // namespace

CompiledStep::CompiledStep(const ir::Graph& recorded, const ir::Slots& slots)
    : recorded_(ir::prune(recorded)),
      optimized_(passes::optimize_forward(recorded_)),
      slots_(slots),
      output_width_(std::ranges::find(recorded.nodes, ir::Op::kStore, &ir::Node::op)->width) {
  count_bytes(recorded, kBytesPerRecordedNode);
}

void CompiledStep::count_bytes(const ir::Graph& graph, size_t per_node) {
  bytes_ += kBytesPerGraph + (graph.nodes.size() * per_node);
}

std::atomic<int64_t>& CompiledStep::agreements(const std::type_info& cell) {
  const std::scoped_lock lock(mutex_);
  return agreements_[cell];
}

const CompiledStep::Forward& CompiledStep::forward(const passes::SlotSet& wanted) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Forward>& forward = forwards_[wanted];
  if (forward) return *forward;
  const passes::SlotSet every_result(slots_.results(), true);
  const passes::Derivative derivative = passes::derive(optimized_, slots_, wanted, every_result);
  const auto saved = passes::choose_saved(optimized_, derivative);
  ir::Graph pass = passes::forward_with_saving(optimized_, slots_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique): a Pass cannot move.
  forward.reset(new Forward{
      {std::move(pass), slots_},
      saved,
      passes::active_results(recorded_, slots_, wanted),
      passes::arguments_read(passes::backward_from_saved(derivative, slots_, saved), slots_),
      passes::saved_by_products(recorded_, wanted)});
  return *forward;
}

const CompiledStep::Backward& CompiledStep::backward(const passes::SlotSet& wanted,
                                                     const passes::SlotSet& given, bool keep_zeros) {
  const std::vector<passes::SavedValue>& saved = forward(wanted).saved;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Backward>& backward = backwards_[{wanted, given, keep_zeros}];
  if (backward) return *backward;
  const passes::Derivative derivative = passes::derive(optimized_, slots_, wanted, given, keep_zeros);
  ir::Graph pass = passes::backward_from_saved(derivative, slots_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique)
  backward.reset(new Backward{{std::move(pass), slots_}, derivative.reached, derivative.arguments});
  return *backward;
}

}  // namespace tenter::runtime
