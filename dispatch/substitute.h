// Decides, call by call, whether a compiled body may run.
//
// Registered modules announce their changes, and a snapshot finds the rest. A body may also call a
// module that is not registered. So after any other module in the process has got a hook, the
// original runs once under a trace, a rehearsal, to learn what it reaches.
#pragma once

#include <absl/container/flat_hash_set.h>
#include <tenter/substitute.h>

#include <atomic>
#include <mutex>
#include <set>

#include "dispatch/tree_snapshot.h"
#include "dispatch/watched_tree.h"
#include "dispatch/weight_snapshot.h"

namespace tenter::detail {

class Substitute final : public Watcher {
 public:
  enum class Verdict : uint8_t { kCompiled, kOriginal, kRehearse };
  using Reached = absl::flat_hash_set<std::shared_ptr<HookTable>>;

  Substitute(const Hookable& module, std::shared_ptr<const void> body,
             const std::type_info& body_type, SubstituteOptions options);
  static Substitution install(Hookable& module, const std::shared_ptr<Substitute>& substitute);

  // Null if the call has left arguments at defaults that the compiled body wants.
  const void* body_as(const std::type_info& type) const;

  Verdict decide();
  std::string reason();

  // `hook_additions` is the census's count from before the rehearsal.
  void rehearsed(uint64_t hook_additions, const Reached& reached);

  const std::vector<at::Tensor>& parameters() const { return parameters_; }
  const std::vector<at::Tensor>& buffers() const { return buffers_; }
  std::string name() const { return tree_.describe(0); }

  // `needed` says which of the parameters, and then of a call's inputs, need a gradient.
  bool backward_is_checked(const std::vector<bool>& needed);
  // The compiled body has given a gradient to all that the original does. It has shown that it has
  // no copy of the `live` tensors.
  void accept_backward(std::vector<bool> needed, const std::vector<at::Tensor>& live);
  void refuse_backward() { lacks_backward_ = true; }

 private:
  void changing(Change change, size_t label, Deferred& callbacks) override;
  void retire(std::string cause);
  // Retires the substitute if it finds something lasting.
  std::optional<TreeSnapshot::Edit> find_edit();
  bool weights_are_stale();
  void review(uint64_t epoch);
  std::string find_obstacle() const;

  const std::shared_ptr<const void> body_;
  const std::type_info& body_type_;
  const bool type_checked_;
  const SubstituteOptions options_;
  std::vector<at::Tensor> parameters_, buffers_;

  std::atomic<bool> retired_{false};
  // These two are guarded by the edit mutex.
  std::optional<std::pair<Change, size_t>> retired_by_;
  std::string unannounced_edit_;
  std::atomic<bool> lacks_backward_{false};
  // An edit epoch in which no hook stood in the way, and one in which the module was also sealed.
  std::atomic<uint64_t> clear_epoch_{0};
  std::atomic<uint64_t> sealed_epoch_{0};

  std::mutex mutex_;  // Guards the next six.
  uint64_t reviewed_epoch_ = 0;
  std::string obstacle_;
  HookCensus others_;
  Reached reached_;
  uint64_t rehearsed_additions_ = 0;
  std::set<std::vector<bool>> checked_backward_;

  std::optional<TreeSnapshot> snapshot_;
  std::optional<WeightSnapshot> weights_;
  // Last, so that it unsubscribes before the rest is destroyed.
  WatchedTree tree_{*this};
};

}  // namespace tenter::detail
