#include "module/tools/value_cache.h"

#include <algorithm>
#include <numeric>

#include "dispatch/hook_barrier.h"
#include "module/tools/parametrized.h"
#include "module/tools/uncomputed.h"

namespace tenter {
namespace detail {

ValueCache::Ticket ValueCache::claim(size_t distance, bool needs_grad) {
  const auto self = std::this_thread::get_id();
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] {
    return claims_.empty() || claims_.back().thread == self ||
           (claims_.back().distance > distance && claims_.back().values);
  });
  Claim added{self, distance};
  if (!claims_.empty()) {
    added.distance = std::min(distance, claims_.back().distance);
    (needs_grad ? added.outer : added.values) = claims_.back().values;
  }
  for (const Claim& outer : claims_) {
    if (outer.thread == self && outer.values && (!needs_grad || outer.values->author == self)) {
      added.values = outer.values;
    }
  }
  if (added.values) show(added.values);
  return claims_.insert(claims_.end(), std::move(added));
}

void ValueCache::fill(Ticket ticket, Values values) {
  const auto shared = std::make_shared<const Values>(std::move(values));
  const std::scoped_lock lock(mutex_);
  // The outer calls of this thread go on with these.
  for (Claim& claim : claims_) {
    if (claim.thread == ticket->thread) claim.values = shared;
  }
  show(shared);
  changed_.notify_all();
}

void ValueCache::release(Ticket ticket) {
  const std::scoped_lock lock(mutex_);
  claims_.erase(ticket);
  show(claims_.empty() ? nullptr : claims_.back().values);
  changed_.notify_all();
}

bool ValueCache::is_claimed() {
  const std::scoped_lock lock(mutex_);
  return !claims_.empty();
}

void ValueCache::show(const std::shared_ptr<const Values>& values) {
  if (values == shown_) return;
  for (const auto& [member, value] : (values ? values : shown_)->by_member) {
    *member = values ? value : at::Tensor();
  }
  shown_ = values;
}

std::shared_ptr<void> open_call_scope(Hookable& module) {
  return std::shared_ptr<CachedParametrizations>(
      new CachedParametrizations(module, /*for_call=*/true));
}

}  // namespace detail

// One module's claim.
class CachedParametrizations::Hold {
 public:
  Hold(detail::Parametrizations::Found found, size_t distance, bool needs_grad)
      : found_(std::move(found)),
        ticket_(found_.parametrizations->cache.claim(distance, needs_grad)) {}
  Hold(const Hold&) = delete;
  Hold& operator=(const Hold&) = delete;
  ~Hold() { found_.parametrizations->cache.release(ticket_); }

  void compute_if_needed(bool for_call) const {
    if (ticket_->values) return;
    const auto& outer = ticket_->outer;
    detail::ValueCache::Values values{.for_call = for_call};
    if (at::GradMode::is_enabled()) values.author = std::this_thread::get_id();
    for (const auto& list : found_.parametrizations->named_children()) {
      const size_t i = values.by_member.size();
      const detail::Drawing drawing(values.draws.emplace_back(),
                                    outer ? &outer->draws[i] : nullptr);
      at::Tensor value = static_cast<detail::ParametrizationList&>(**list).value();
      // One call has one value. A user's random one cannot be repeated, so its history is shared.
      if (outer && outer->for_call && outer->author != std::thread::id() && !value.is_meta() &&
          !value.equal(outer->by_member[i].second)) {
        value = outer->by_member[i].second;
      }
      values.by_member.emplace_back(detail::Access::parameter_member(*found_.module, list.key()),
                                    std::move(value));
    }
    found_.parametrizations->cache.fill(ticket_, std::move(values));
  }

 private:
  detail::Parametrizations::Found found_;
  detail::ValueCache::Ticket ticket_;
};

CachedParametrizations::CachedParametrizations(torch::nn::Module& root)
    : CachedParametrizations(root, /*for_call=*/false) {}

CachedParametrizations::CachedParametrizations(torch::nn::Module& root, bool for_call) {
  const auto all = detail::Parametrizations::all_under(root);
  if (all.empty()) return;
  // For a recording or an explain(), an outer call's values stand.
  const bool needs_grad = at::GradMode::is_enabled() && !detail::HookBarrier::active() &&
                          !detail::UncomputedParametrizations::is_filling();
  // All threads claim in one order, and compute in the tree's, which fixes the random numbers.
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);  // NOLINT(modernize-use-ranges): C++23.
  std::ranges::sort(order, {}, [&](size_t i) { return all[i].module; });
  holds_.resize(all.size());
  for (const size_t i : order) {
    // A cache in scope is further out than a call of the same module. Nothing is nearer than
    // placeholders, so that no other thread takes them for values.
    const size_t distance = detail::UncomputedParametrizations::is_filling()
                                ? 0
                                : (2 * all[i].depth) + (for_call ? 0 : 1);
    holds_[i] = std::make_unique<Hold>(all[i], distance, needs_grad);
  }
  for (const auto& hold : holds_) hold->compute_if_needed(for_call);
}

CachedParametrizations::~CachedParametrizations() = default;

}  // namespace tenter
