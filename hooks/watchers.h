// Who has to hear of a module's changes. All of this is guarded by the edit mutex.
#pragma once

#include <tenter/detail/changing.h>

#include <atomic>
#include <list>
#include <mutex>
#include <optional>

namespace tenter::detail {

// One for the process: edits are rare, and a call never takes it. No user code runs under it.
std::mutex& edit_mutex();

// Goes up after every edit of a hook list, and after every other change but a destruction.
extern std::atomic<uint64_t> edit_epoch;

// `label` is what the watcher gave when it subscribed.
class Watcher {
 public:
  virtual ~Watcher() = default;

  // Throws to forbid the change. All watchers are asked before any is told.
  virtual void permit(Change /*change*/, size_t /*label*/) const {}
  virtual void changing(Change /*change*/, size_t /*label*/, Deferred& /*callbacks*/) {}
  virtual bool seals() const { return false; }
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

  void announce(Change change, Deferred& callbacks);
  std::optional<Change> under_way() const;

  // Needs no lock.
  bool any_seal() const { return seals_.load(std::memory_order_relaxed) != 0; }

 private:
  friend class Changing;

  std::list<Item> items_;
  std::vector<Change> under_way_;
  std::atomic<size_t> seals_{0};
};

}  // namespace tenter::detail
