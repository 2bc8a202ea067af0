// Who has to hear of a module's changes. All of this is guarded by the edit mutex.
#pragma once

#include <tenter/detail/changing.h>
#include <torch/nn/module.h>

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <optional>

namespace tenter::detail {

// One for the process: edits are rare, and no plain call takes it. No user code runs under it.
std::mutex& edit_mutex();

// Goes up after every edit of a hook list, after every other change but a destruction, and when a
// seal begins or ends.
extern std::atomic<uint64_t> edit_epoch;

// `label` is what the watcher gave when it subscribed.
class Watcher {
 public:
  virtual ~Watcher() = default;

  // Throws to forbid the change. All watchers are asked before any is told.
  virtual void permit(Change /*change*/, size_t /*label*/) const {}
  virtual void changing(Change /*change*/, size_t /*label*/, Deferred& /*callbacks*/) {}
  virtual bool seals() const { return false; }
  // Whether it has taken the traced hooks in, so that they have to stay.
  virtual bool streams() const { return false; }

  const uint64_t number = ++watchers_made;
};

class Watchers {
  struct Item {
    Watcher* watcher;
    size_t label;
  };

 public:
  using Subscription = std::list<Item>::iterator;

  Subscription subscribe(Watcher& watcher, size_t label);
  void unsubscribe(Subscription subscription);
  bool empty() const { return items_.empty(); }

  void announce(Change change, Deferred& callbacks, uint64_t unconcerned = 0);
  std::optional<Change> under_way() const;

  bool any_stream() const {
    return any_seal() &&
           std::ranges::any_of(items_, [](const Item& item) { return item.watcher->streams(); });
  }

  // Needs no lock.
  bool any_seal() const { return seals_.load(std::memory_order_relaxed) != 0; }
  // Whether it has been sealed without a break since before `watcher` was made.
  bool sealed_before(const Watcher& watcher) const {
    return any_seal() && first_seal_ < watcher.number;
  }

 private:
  friend class Changing;

  std::list<Item> items_;
  std::vector<Change> under_way_;
  std::atomic<size_t> seals_{0};
  uint64_t first_seal_ = 0;
};

// A stock module has no room for watchers, so they are kept by its address. They hear only of what
// tenter does to it.
Watchers::Subscription subscribe_to_stock(const torch::nn::Module* module, Watcher& watcher,
                                          size_t label);
void unsubscribe_from_stock(const torch::nn::Module* module, Watchers::Subscription subscription);
bool stock_is_sealed_before(const torch::nn::Module* module, const Watcher& watcher);
void announce_for_stock(const torch::nn::Module* module, Change change, Deferred& callbacks);

}  // namespace tenter::detail
