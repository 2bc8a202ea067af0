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
  if (const auto found = cache->steps.find(recorded); found != cache->steps.end())
    return found->second;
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
  if (const auto found = forwards_.find(wanted); found != forwards_.end()) return found->second;
  const graph::SlotSet every_result(slots_.results(), true);
  auto saved =
      graph::choose_saved(optimized_, graph::derive(optimized_, slots_, wanted, every_result));
  cpu::Program program = cpu::lower(graph::forward_with_saving(optimized_, slots_, saved));
  return forwards_.emplace(wanted, Forward{std::move(program), std::move(saved)}).first->second;
}

const CompiledStep::Backward& CompiledStep::backward(const graph::SlotSet& wanted,
                                                     const graph::SlotSet& given) {
  const std::vector<graph::SavedValue>& saved = forward(wanted).saved;
  const std::scoped_lock lock(mutex_);
  const std::pair key(wanted, given);
  if (const auto found = backwards_.find(key); found != backwards_.end()) return found->second;
  graph::Derivative derivative = graph::derive(optimized_, slots_, wanted, given);
  Backward backward{cpu::lower(graph::backward_from_saved(derivative, slots_, saved)),
                    std::move(derivative.reached), std::move(derivative.arguments)};
  return backwards_.emplace(key, std::move(backward)).first->second;
}

}  // namespace tenter::fused
