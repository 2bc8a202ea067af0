// Decides, call by call, whether a compiled body may run.
//
// Registered modules are watched. But `model->fc = other` changes what the body calls and tells no
// one. So while any other module in the process has hooks, the original runs once under a trace, a
// rehearsal, to learn what it reaches. It does so again after each new hook, and when a module that
// matters gains or loses an owner, as it does in such an assignment.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <tenter/substitute.h>

#include <atomic>
#include <mutex>

#include "dispatch/tree_snapshot.h"
#include "dispatch/watched_tree.h"

namespace tenter::detail {

class Substitute final : public Watcher {
 public:
  enum class Verdict : uint8_t { kCompiled, kOriginal, kRehearse };

  // What a rehearsal's result holds for.
  struct Circumstances {
    bool still_hold(uint64_t hook_additions) const;

    uint64_t additions = 0;
    std::vector<std::pair<std::weak_ptr<const torch::nn::Module>, int64_t>> owner_counts;
  };
  using Reached = absl::flat_hash_set<std::shared_ptr<HookTable>>;

  Substitute(const Hookable& module, std::shared_ptr<const void> body,
             const std::type_info& body_type, SubstituteOptions options);
  static Substitution install(Hookable& module, const std::shared_ptr<Substitute>& substitute);

  // Null if the call has left arguments at defaults that the compiled body wants.
  const void* body_as(const std::type_info& type) const;

  Verdict decide();
  std::string reason();

  Circumstances circumstances();
  void rehearsed(Circumstances circumstances, const Reached& reached);

 private:
  void changing(Change change, size_t label, Deferred& callbacks) override;
  void review(uint64_t epoch);
  std::string find_obstacle() const;

  const std::shared_ptr<const void> body_;
  const std::type_info& body_type_;
  const bool type_checked_;
  const SubstituteOptions options_;

  std::atomic<bool> retired_{false};
  std::optional<std::pair<Change, size_t>> retired_by_;  // Guarded by the edit mutex.
  // An edit epoch in which nothing stood in the way and no other module had hooks.
  std::atomic<uint64_t> quiet_epoch_{0};

  std::mutex mutex_;  // Guards the next six.
  uint64_t reviewed_epoch_ = 0;
  std::string obstacle_;
  std::string unannounced_edit_;
  HookedModules others_;
  Reached reached_;
  std::optional<Circumstances> rehearsed_in_;

  std::optional<TreeSnapshot> snapshot_;
  // Last, so that it unsubscribes before the rest is destroyed.
  WatchedTree tree_{*this};
};

}  // namespace tenter::detail
