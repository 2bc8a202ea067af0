#include "cells/fused/compiled_step.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>

#include "cells/graph/builder.h"
#include "cells/graph/passes.h"

namespace tenter::fused {
namespace {

// Far more kinds of step than a program has at once. Beyond it, the cache starts over.
constexpr size_t kMaxCachedSteps = 512;

struct Cache {
  std::mutex mutex;
  // A graph names every slot of its call, so it determines the Slots too.
  absl::flat_hash_map<graph::Graph, std::shared_ptr<CompiledStep>> steps;
};

}  // namespace

std::shared_ptr<CompiledStep> CompiledStep::find(const graph::Graph& recorded,
                                                 const graph::Slots& slots) {
  static auto* const cache = new Cache;
  const std::scoped_lock lock(cache->mutex);
  if (const auto found = cache->steps.find(recorded); found != cache->steps.end()) {
    return found->second;
  }
  if (cache->steps.size() >= kMaxCachedSteps) cache->steps.clear();
  return cache->steps.emplace(recorded, std::make_shared<CompiledStep>(recorded, slots))
      .first->second;
}

CompiledStep::CompiledStep(const graph::Graph& recorded, const graph::Slots& slots)
    : recorded_(graph::prune(recorded)),
      optimized_(graph::optimize_forward(recorded_)),
      slots_(slots),
      output_width_(std::ranges::find(recorded.nodes, graph::Op::kStore, &graph::Node::op)->width) {
}

const CompiledStep::Forward& CompiledStep::forward(const graph::SlotSet& wanted) {
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Forward>& forward = forwards_[wanted];
  if (forward) return *forward;
  const graph::SlotSet every_result(slots_.results(), true);
  const auto saved =
      graph::choose_saved(optimized_, graph::derive(optimized_, slots_, wanted, every_result));
  // NOLINTNEXTLINE(*-make-unique): a Pass cannot move.
  forward.reset(
      new Forward{{graph::forward_with_saving(optimized_, slots_, saved), slots_}, saved});
  return *forward;
}

const CompiledStep::Backward& CompiledStep::backward(const graph::SlotSet& wanted,
                                                     const graph::SlotSet& given, bool keep_zeros) {
  const std::vector<graph::SavedValue>& saved = forward(wanted).saved;
  const std::scoped_lock lock(mutex_);
  std::unique_ptr<Backward>& backward = backwards_[{wanted, given, keep_zeros}];
  if (backward) return *backward;
  const graph::Derivative derivative = graph::derive(optimized_, slots_, wanted, given, keep_zeros);
  // NOLINTNEXTLINE(*-make-unique)
  backward.reset(new Backward{{graph::backward_from_saved(derivative, slots_, saved), slots_},
                              derivative.reached,
                              derivative.arguments});
  return *backward;
}

}  // namespace tenter::fused
