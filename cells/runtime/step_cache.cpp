#include "cells/runtime/step_cache.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <mutex>
#include <tuple>
#include <vector>

namespace tenter::runtime {
namespace {

using Key = std::tuple<ir::Graph, ir::Signature>;
using KeyView = std::tuple<const ir::Graph&, const ir::Signature&>;

// So that a look-up copies nothing.
struct KeyHash : absl::Hash<KeyView> {
  using is_transparent = void;
};

class StepCache {
 public:
  std::shared_ptr<CompiledStep> find(const ir::Graph& recorded, const ir::Signature& signature) {
    const std::scoped_lock lock(mutex_);
    auto found = entries_.find(KeyView{recorded, signature});
    if (found == entries_.end()) {
      trim();
      found = entries_
                  .emplace(Key{recorded, signature},
                           Entry{std::make_shared<CompiledStep>(recorded, signature)})
                  .first;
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
    for (const auto& [key, entry] : entries_) {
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
  absl::flat_hash_map<Key, Entry, KeyHash, std::equal_to<>> entries_;
};

}  // namespace

std::shared_ptr<CompiledStep> find_compiled_step(const ir::Graph& recorded,
                                                 const ir::Signature& signature) {
  static auto* const cache = new StepCache;
  return cache->find(recorded, signature);
}

}  // namespace tenter::runtime
