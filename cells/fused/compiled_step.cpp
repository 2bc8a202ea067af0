#include "cells/fused/compiled_step.h"

#include <algorithm>

#include "cells/graph/builder.h"
#include "cells/graph/passes.h"

namespace tenter::fused {
namespace {

// Rounded up from measurements. A pass also has its program, and the recording is the cache's key
// too.
constexpr size_t kBytesPerGraph = 4096;
constexpr size_t kBytesPerRecordedNode = 500;
constexpr size_t kBytesPerPassNode = 400;

}  // namespace

CompiledStep::CompiledStep(const graph::Graph& recorded, const graph::Slots& slots)
    : recorded_(graph::prune(recorded)),
      optimized_(graph::optimize_forward(recorded_)),
      slots_(slots),
      output_width_(std::ranges::find(recorded.nodes, graph::Op::kStore, &graph::Node::op)->width) {
  count_bytes(recorded, kBytesPerRecordedNode);
}

void CompiledStep::count_bytes(const graph::Graph& graph, size_t per_node) {
  bytes_ += kBytesPerGraph + (graph.nodes.size() * per_node);
}

std::atomic<int64_t>& CompiledStep::agreements(const std::type_info& cell) {
  const std::scoped_lock lock(mutex_);
  return agreements_[cell];
}

const CompiledStep::Forward& CompiledStep::forward(const graph::SlotSet& wanted) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Forward>& forward = forwards_[wanted];
  if (forward) return *forward;
  const graph::SlotSet every_result(slots_.results(), true);
  const graph::Derivative derivative = graph::derive(optimized_, slots_, wanted, every_result);
  const auto saved = graph::choose_saved(optimized_, derivative);
  graph::Graph pass = graph::forward_with_saving(optimized_, slots_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique): a Pass cannot move.
  forward.reset(new Forward{
      {std::move(pass), slots_},
      saved,
      graph::active_results(recorded_, slots_, wanted),
      graph::arguments_read(graph::backward_from_saved(derivative, slots_, saved), slots_),
      graph::saved_by_products(recorded_, wanted)});
  return *forward;
}

const CompiledStep::Backward& CompiledStep::backward(const graph::SlotSet& wanted,
                                                     const graph::SlotSet& given, bool keep_zeros) {
  const std::vector<graph::SavedValue>& saved = forward(wanted).saved;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Backward>& backward = backwards_[{wanted, given, keep_zeros}];
  if (backward) return *backward;
  const graph::Derivative derivative = graph::derive(optimized_, slots_, wanted, given, keep_zeros);
  graph::Graph pass = graph::backward_from_saved(derivative, slots_, saved);
  count_bytes(pass, kBytesPerPassNode);
  // NOLINTNEXTLINE(*-make-unique)
  backward.reset(new Backward{{std::move(pass), slots_}, derivative.reached, derivative.arguments});
  return *backward;
}

}  // namespace tenter::fused
