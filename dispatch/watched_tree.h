// The modules that a guard, a seal or a substitute has subscribed to. It keeps none of them alive.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <absl/functional/function_ref.h>

#include <limits>
#include <memory>
#include <string>
#include <vector>

#include "hooks/hook_table.h"

namespace tenter::detail {

class WatchedTree {
 public:
  // A module's label is its index in nodes(). This one stands for the global hooks.
  static constexpr size_t kGlobal = std::numeric_limits<size_t>::max();

  struct Node {
    // Null once the module is gone. Do not call it under the edit mutex.
    std::shared_ptr<const torch::nn::Module> pin() const;

    size_t parent;  // Its own index for a root.
    std::string key, type_name;
    const torch::nn::Module* module;
    std::weak_ptr<const torch::nn::Module> owner;
    bool has_owner;
    std::shared_ptr<HookTable> table;  // Null for a stock module.
    Watchers::Subscription subscription;
  };

  // Told of each table under the edit mutex, just after subscribing, so that no change falls
  // between the two. It may throw.
  using Admit = absl::FunctionRef<void(const HookTable&, size_t label)>;

  explicit WatchedTree(Watcher& watcher) : watcher_(watcher) {}
  WatchedTree(const WatchedTree&) = delete;
  WatchedTree& operator=(const WatchedTree&) = delete;
  ~WatchedTree();

  // Adds what is new of `root` and the modules under it. Any depth will do.
  void add(const torch::nn::Module& root, Admit admit);
  void add_global_hooks(Admit admit);

  const std::vector<Node>& nodes() const { return nodes_; }

  // Whether a seal has covered that module for all of the watcher's life. Takes the edit mutex.
  bool was_always_sealed(size_t label) const;

  // These two need the edit mutex while add() may be running.
  std::string describe(size_t label) const;
  std::string describe(Change change, size_t label) const;

 private:
  Watcher& watcher_;
  std::vector<Node> nodes_;
  absl::flat_hash_set<const void*> seen_;
  std::optional<Watchers::Subscription> global_;
  std::vector<std::pair<const torch::nn::Module*, Watchers::Subscription>> stock_;
};

}  // namespace tenter::detail
