#include <tenter/guard.h>

#include <utility>

#include "dispatch/trace.h"
#include "dispatch/tree_snapshot.h"
#include "dispatch/watched_tree.h"

namespace tenter {

using detail::Change;
using detail::edit_mutex;

// Apart from the snapshot, guarded by the edit mutex.
class Guard::State final : public detail::Watcher {
 public:
  // Put into words only on request, so that falling does not take longer in a deeper model.
  struct Cause {
    Change change;
    size_t label;
  };

  void changing(Change change, size_t label, detail::Deferred& callbacks) override {
    // A body may build a module, call it and drop it.
    const bool temporary =
        (change == Change::kDestruction || change == Change::kHolder) && label >= first_temporary;
    if (!temporary && fall(callbacks)) cause = {change, label};
  }

  // Returns false if it has fallen before.
  bool fall(detail::Deferred& callbacks) {
    if (!valid->exchange(false)) return false;
    callbacks.add(std::exchange(on_fall, nullptr));
    return true;
  }

  std::atomic<bool>* valid = nullptr;
  std::function<void()> on_fall;
  std::optional<Cause> cause;
  std::string found_by_verify;
  size_t first_temporary = detail::WatchedTree::kGlobal;
  std::optional<detail::TreeSnapshot> snapshot;
  // Last, so that it unsubscribes before the rest is destroyed.
  detail::WatchedTree tree{*this};
};

Guard::Guard() = default;

Guard::Guard(Guard&& other) noexcept { *this = std::move(other); }

Guard& Guard::operator=(Guard&& other) noexcept {
  if (this == &other) return *this;
  state_.reset();
  const std::scoped_lock lock(edit_mutex());
  state_ = std::move(other.state_);
  valid_ = other.valid_.exchange(false);
  if (state_) state_->valid = &valid_;
  return *this;
}

Guard::~Guard() = default;

void Guard::watch(const torch::nn::Module& root, GuardOptions options) {
  state_ = std::make_unique<State>();
  State& state = *state_;
  state.valid = &valid_;
  valid_ = true;
  const auto admit = [&](const detail::HookTable& table, size_t label) {
    const auto change = table.has_hooks() ? Change::kHook : table.watchers.under_way();
    if (change && valid_.exchange(false)) state.cause = {*change, label};
  };
  state.tree.add_global_hooks(admit);
  state.tree.add(root, admit);
  if (options.example) {
    {
      const std::scoped_lock lock(edit_mutex());
      state.first_temporary = state.tree.nodes().size();
    }
    const detail::Trace trace([&](const Hookable& module) { state.tree.add(module, admit); });
    options.example();
  }
  if (valid()) state.snapshot.emplace(state.tree);
  const std::scoped_lock lock(edit_mutex());
  state.first_temporary = detail::WatchedTree::kGlobal;
  if (valid()) state.on_fall = std::move(options.on_fall);
}

std::string Guard::reason() const {
  if (!state_) return "the guard was moved from";
  const std::scoped_lock lock(edit_mutex());
  if (!state_->cause) return state_->found_by_verify;
  return state_->tree.describe(state_->cause->change, state_->cause->label);
}

bool Guard::verify() {
  if (!valid()) return false;
  auto edit = state_->snapshot->find_edit();
  if (!edit) edit = state_->snapshot->find_blind_spot();
  if (!edit) return valid();
  detail::Deferred callbacks;  // The callback may destroy this guard.
  const std::scoped_lock lock(edit_mutex());
  if (state_->fall(callbacks)) state_->found_by_verify = state_->snapshot->describe(*edit);
  return false;
}

}  // namespace tenter
