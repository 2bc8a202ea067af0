#include "cells/runtime/step_cache.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace tenter::runtime {
namespace {

class StepCache {
 public:
  std::shared_ptr<CompiledStep> find(const ir::Graph& recorded, const ir::Slots& slots) {
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(recorded);
    if (found == entries_.end()) {
      trim();
      found =
          entries_.emplace(recorded, Entry{std::make_shared<CompiledStep>(recorded, slots)}).first;
    }
    found->second.last_use = ++clock_;
    return found->second.step;
  }

 private:
  struct Entry {
    std::shared_ptr<CompiledStep> step;
    uint64_t last_use = 0;
  };

  // Steps grow as their passes are built, so they are weighed anew.
  void trim() {
    size_t total = 0;
    std::vector<std::pair<uint64_t, size_t>> ages;
    for (const auto& [graph, entry] : entries_) {
      total += ages.emplace_back(entry.last_use, entry.step->bytes()).second;
    }
    if (total <= kStepCacheBytes) return;
    std::ranges::sort(ages);
    uint64_t last_dropped = 0;
    for (size_t i = 0; total > kStepCacheBytes; total -= ages[i++].second)
      last_dropped = ages[i].first;
    absl::erase_if(entries_,
                   [&](const auto& item) { return item.second.last_use <= last_dropped; });
  }

  std::mutex mutex_;
  uint64_t clock_ = 0;
  // A graph names every slot of its call, so it determines the Slots too.
  absl::flat_hash_map<ir::Graph, Entry> entries_;
};

}  // namespace

std::shared_ptr<CompiledStep> find_compiled_step(const ir::Graph& recorded,
                                                 const ir::Slots& slots) {
  static auto* const cache = new StepCache;
  return cache->find(recorded, slots);
}

}  // namespace tenter::runtime
