#include "hooks/watchers.h"

#include <algorithm>
#include <unordered_map>

#include "hooks/hook_table.h"

namespace tenter::detail {
namespace {

std::unordered_map<const torch::nn::Module*, Watchers>& stock_watchers() {
  static auto* const watchers = new std::unordered_map<const torch::nn::Module*, Watchers>;
  return *watchers;
}

}  // namespace

constinit std::atomic<uint64_t> edit_epoch{1};
constinit std::atomic<uint64_t> watchers_made{0};

std::mutex& edit_mutex() {
  static auto* const mutex = new std::mutex;
  return *mutex;
}

Watchers::Subscription Watchers::subscribe(Watcher& watcher, size_t label) {
  const auto subscription = items_.insert(items_.end(), {&watcher, label});
  if (watcher.seals()) {
    if (seals_++ == 0) first_seal_ = watcher.number;
    ++edit_epoch;
  }
  return subscription;
}

void Watchers::unsubscribe(Subscription subscription) {
  if (subscription->watcher->seals()) {
    --seals_;
    ++edit_epoch;
  }
  items_.erase(subscription);
}

void Watchers::announce(Change change, Deferred& callbacks, uint64_t unconcerned) {
  for (const Item& item : items_) item.watcher->permit(change, item.label);
  for (const Item& item : items_) {
    // Whoever holds a watcher's root is outside of what it watches.
    if (item.watcher->number <= unconcerned || (change == Change::kHolder && item.label == 0))
      continue;
    item.watcher->changing(change, item.label, callbacks);
  }
}

Watchers::Subscription subscribe_to_stock(const torch::nn::Module* module, Watcher& watcher,
                                          size_t label) {
  return stock_watchers()[module].subscribe(watcher, label);
}

void unsubscribe_from_stock(const torch::nn::Module* module, Watchers::Subscription subscription) {
  Watchers& watchers = stock_watchers().at(module);
  watchers.unsubscribe(subscription);
  if (watchers.empty()) stock_watchers().erase(module);
}

bool stock_is_sealed_before(const torch::nn::Module* module, const Watcher& watcher) {
  return stock_watchers().at(module).sealed_before(watcher);
}

void announce_for_stock(const torch::nn::Module* module, Change change, Deferred& callbacks) {
  const auto found = stock_watchers().find(module);
  if (found != stock_watchers().end()) found->second.announce(change, callbacks);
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

Changing::Changing(const Hookable& module, Change change, uint64_t unconcerned)
    : table_(table_of(module)), change_(change) {
  const std::scoped_lock lock(edit_mutex());
  table_->watchers.announce(change, callbacks_, unconcerned);
  table_->watchers.under_way_.push_back(change);
}

Changing::~Changing() {
  const std::scoped_lock lock(edit_mutex());
  auto& under_way = table_->watchers.under_way_;
  under_way.erase(std::ranges::find(under_way, change_));
  if (change_ != Change::kDestruction) ++edit_epoch;
}

}  // namespace tenter::detail
