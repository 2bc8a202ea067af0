// A Hooked registers what its layer has registered, and follows the layer's later edits.
#include <tenter/hookable.h>

#include <algorithm>

#include "hooks/access.h"
#include "hooks/hook_table.h"
#include "hooks/stock_members.h"

namespace tenter {
namespace {

const void* identity_of(const at::Tensor& tensor) {
  return tensor.defined() ? tensor.unsafeGetTensorImpl() : nullptr;
}
const void* identity_of(const std::shared_ptr<torch::nn::Module>& module) { return module.get(); }

bool same_items(const auto& first, const auto& second) {
  return std::ranges::equal(first, second, [](const auto& a, const auto& b) {
    return identity_of(*a) == identity_of(*b) && a.key() == b.key();
  });
}

// Does to `dict` what has turned `before` into `now`. The rest of it is the wrapper's own.
template <class Dict>
void repeat_edits(Dict& dict, const Dict& before, const Dict& now) {
  for (const auto& item : before) {
    const auto* const left = now.find(item.key());
    const bool dropped = left == nullptr || identity_of(*left) == nullptr;
    if (dropped && identity_of(*item) != nullptr && dict.contains(item.key()))
      dict.erase(item.key());
  }
  for (const auto& item : now) {
    const auto* const old = before.find(item.key());
    if (identity_of(*item) == (old != nullptr ? identity_of(*old) : nullptr) ||
        identity_of(*item) == nullptr)
      continue;
    if (auto* const own = dict.find(item.key())) {
      *own = *item;
    } else {
      dict.insert(item.key(), *item);
    }
  }
}

void repeat_edits(torch::nn::Module& wrapper, const detail::Registered& before,
                  const detail::Registered& now) {
  using detail::StockMembers;
  repeat_edits(StockMembers::parameters(wrapper), before.parameters, now.parameters);
  repeat_edits(StockMembers::buffers(wrapper), before.buffers, now.buffers);
  repeat_edits(StockMembers::children(wrapper), before.children, now.children);
}

void catch_up(const torch::nn::Module& root, bool recurse) {
  for (std::vector pending{&root}; !pending.empty();) {
    const torch::nn::Module& module = *pending.back();
    pending.pop_back();
    detail::follow_adopted_in_time(module);
    for (const auto& child : detail::StockMembers::children(module)) {
      if (recurse && *child) pending.push_back(child->get());
    }
  }
}

}  // namespace

void Hookable::adopt(std::shared_ptr<torch::nn::Module> layer) {
  followed_ = std::make_shared<const detail::Registered>(*layer);
  repeat_edits(*this, detail::Registered(torch::nn::Module()), *followed_);
  follows_calls_ = !layer->name().starts_with("torch::nn::") || !followed_->children.is_empty() ||
                   layer->name().starts_with("torch::nn::Sequential");
  adopted_ = std::move(layer);
}

bool Hookable::follow_adopted() {
  using detail::StockMembers;
  if (!adopted_) return false;
  std::optional<detail::Changing> changing;  // Its callbacks run after the lock is released.
  const std::scoped_lock lock(table_->following_mutex);
  const bool trains_the_same =
      same_items(followed_->parameters, StockMembers::parameters(*adopted_)) &&
      same_items(followed_->children, StockMembers::children(*adopted_));
  if (trains_the_same && same_items(followed_->buffers, StockMembers::buffers(*adopted_))) {
    return false;
  }
  changing.emplace(*this, detail::Change::kLayer);
  const auto before =
      std::exchange(followed_, std::make_shared<const detail::Registered>(*adopted_));
  repeat_edits(*this, *before, *followed_);
  return !trains_the_same;
}

void Hookable::follow_adopted_late() {
  if (!follow_adopted()) return;
  TORCH_WARN("tenter: expected the parameters and children of ", name(),
             " to be edited through layer(), but that was done through a kept reference. Until "
             "now, the parameters() of a stock parent had the old ones. Make again any optimizer "
             "that was given those, and write the edit as module->layer().edit().");
}

// Only training depends on what is registered, and threads that serve need not take the lock.
void detail::LayerAccess::begin_call(Hookable& module) {
  if (!at::GradMode::is_enabled()) return;
  module.follow_adopted_late();
  wrapper = &module;
}

std::vector<at::Tensor> Hookable::parameters(bool recurse) const {
  catch_up(*this, recurse);
  return torch::nn::Module::parameters(recurse);
}

std::vector<at::Tensor> Hookable::buffers(bool recurse) const {
  catch_up(*this, recurse);
  return torch::nn::Module::buffers(recurse);
}

detail::TensorDict Hookable::named_parameters(bool recurse) const {
  catch_up(*this, recurse);
  return torch::nn::Module::named_parameters(recurse);
}

detail::TensorDict Hookable::named_buffers(bool recurse) const {
  catch_up(*this, recurse);
  return torch::nn::Module::named_buffers(recurse);
}

std::vector<std::shared_ptr<torch::nn::Module>> Hookable::children_not_adopted() const {
  const auto adopted = adopted_->named_children();
  std::vector<std::shared_ptr<torch::nn::Module>> others;
  for (const auto& child : named_children()) {
    const auto* namesake = adopted.find(child.key());
    if (namesake == nullptr || *namesake != *child) others.push_back(*child);
  }
  return others;
}

bool Hookable::is_as_adopted() const {
  return adopted_ && children_not_adopted().empty() &&
         named_parameters(false).keys() == adopted_->named_parameters(false).keys() &&
         named_buffers(false).keys() == adopted_->named_buffers(false).keys();
}

// What the wrapper shows is a view of its layer, so bringing that up to date is no change to it.
void detail::follow_adopted(const torch::nn::Module& module) {
  if (const auto* hookable = module.as<Hookable>()) {
    Access::follow_adopted_late(const_cast<Hookable&>(*hookable));
  }
}

void detail::follow_adopted_in_time(const torch::nn::Module& module) {
  if (const auto* hookable = module.as<Hookable>()) {
    Access::follow_adopted(const_cast<Hookable&>(*hookable));
  }
}

}  // namespace tenter
