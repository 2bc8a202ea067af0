#include "hooks/watchers.h"

#include <algorithm>

#include "hooks/hook_table.h"

namespace tenter::detail {

constinit std::atomic<uint64_t> edit_epoch{1};

std::mutex& edit_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

Watchers::Subscription Watchers::subscribe(Watcher& watcher, size_t label) {
  const auto subscription = items_.insert(items_.end(), {&watcher, label});
  if (watcher.seals()) ++seals_;
  return subscription;
}

void Watchers::unsubscribe(Subscription subscription) {
  if (subscription->watcher->seals()) --seals_;
  items_.erase(subscription);
}

void Watchers::announce(Change change, Deferred& callbacks) {
  for (const Item& item : items_) item.watcher->permit(change, item.label);
  for (const Item& item : items_) item.watcher->changing(change, item.label, callbacks);
}

std::optional<Change> Watchers::under_way() const {
  return under_way_.empty() ? std::nullopt : std::optional(under_way_.front());
}

void Deferred::add(std::function<void()> callback) {
  if (callback) callbacks_.push_back(std::move(callback));
}

// NOLINTNEXTLINE(bugprone-exception-escape): only if the warning handler throws.
Deferred::~Deferred() {
  for (const auto& callback : callbacks_) {
    try {
      callback();
    } catch (const std::exception& error) {
      TORCH_WARN("tenter: a guard's callback threw: ", error.what());
    } catch (...) {
      TORCH_WARN("tenter: a guard's callback threw.");
    }
  }
}

Changing::Changing(const Hookable& module, Change change)
    : table_(table_of(module)), change_(change) {
  const std::scoped_lock lock(edit_mutex());
  table_->watchers.announce(change, callbacks_);
  table_->watchers.under_way_.push_back(change);
}

Changing::~Changing() {
  const std::scoped_lock lock(edit_mutex());
  auto& under_way = table_->watchers.under_way_;
  under_way.erase(std::ranges::find(under_way, change_));
  if (change_ != Change::kDestruction) ++edit_epoch;
}

}  // namespace tenter::detail
