#include <c10/util/Type.h>
#include <tenter/hookable.h>

#include "hooks/hook_table.h"

namespace tenter {

using detail::Change;
using detail::Changing;
using detail::Role;

Hookable::Hookable() : table_(std::make_shared<detail::HookTable>(this, &flags_)) {}

Hookable::Hookable(std::string name)
    : torch::nn::Module(std::move(name)),
      table_(std::make_shared<detail::HookTable>(this, &flags_)) {}

// NOLINTNEXTLINE(bugprone-copy-constructor-init): the assignment copies the base.
Hookable::Hookable(const Hookable& other) : Hookable() { *this = other; }

// NOLINTNEXTLINE(bugprone-exception-escape): a new module is not sealed.
Hookable::Hookable(Hookable&& other) noexcept : Hookable() { *this = std::move(other); }

Hookable& Hookable::operator=(const Hookable& other) {
  if (this == &other) return *this;
  const Changing changing(*this, Change::kAssignment);
  torch::nn::Module::operator=(other);
  adopted_ = other.adopted_;
  followed_ = other.followed_;
  follows_calls_ = other.follows_calls_;
  table_->tied_weights = other.table_->tied_weights;
  table_->order_edited = other.table_->order_edited;
  table_->displaced_children = other.table_->displaced_children;
  table_->assign(
      *other.table_, /*rebuilt=*/false,
      [](detail::HookEntry& hook, detail::HookEntry* /*twin*/) { return hook.copy_of_action(); });
  return *this;
}

Hookable& Hookable::operator=(Hookable&& other) {  // NOLINT(*-noexcept-move-*, *-escape)
  if (this == &other) return *this;
  const Changing changing(*this, Change::kAssignment);
  const Changing leaving(other, Change::kMove);
  table_->rebind(nullptr, nullptr);
  table_.swap(other.table_);
  table_->rebind(this, &flags_);
  other.table_->rebind(&other, &other.flags_);
  adopted_ = std::move(other.adopted_);
  followed_ = std::move(other.followed_);
  follows_calls_ = other.follows_calls_;
  torch::nn::Module::operator=(std::move(other));
  return *this;
}

// A guard, or a handle on another thread, may hold the table longer than the module lives.
// NOLINTNEXTLINE(bugprone-exception-escape): no stream refuses this edit.
Hookable::~Hookable() {
  const Changing changing(*this, Change::kDestruction);
  table_->rebind(nullptr, nullptr);
}

HookHandle Hookable::register_forward_pre_hook(Hook hook, HookOptions options) {
  return table_->add(Role::kForwardPre, std::move(hook), options);
}

HookHandle Hookable::register_forward_hook(Hook hook, HookOptions options) {
  return table_->add(Role::kForward, std::move(hook), options);
}

HookHandle Hookable::register_full_backward_pre_hook(BackwardHook hook, HookOptions options) {
  return table_->add(Role::kBackwardPre, std::move(hook), options);
}

HookHandle Hookable::register_full_backward_hook(BackwardHook hook, HookOptions options) {
  return table_->add(Role::kBackward, std::move(hook), options);
}

HookHandle Hookable::register_state_dict_pre_hook(StateDictHook hook) {
  return table_->add(Role::kStateDictPre, std::move(hook), {});
}

HookHandle Hookable::register_state_dict_post_hook(StateDictHook hook) {
  return table_->add(Role::kStateDictPost, std::move(hook), {});
}

HookHandle Hookable::register_load_state_dict_pre_hook(StateDictHook hook) {
  return table_->add(Role::kLoadPre, std::move(hook), {});
}

HookHandle Hookable::register_load_state_dict_post_hook(StateDictHook hook) {
  return table_->add(Role::kLoadPost, std::move(hook), {});
}

ScopedHook Hookable::register_observer(Observer observer) {
  return table_->add(Role::kObserver, std::move(observer), {.transient = true});
}

std::vector<HookInfo> Hookable::hooks() const { return table_->list_hooks(); }

void Hookable::visit_hooks(
    const std::function<void(const Hook*, const BackwardHook*)>& visit) const {
  const auto lists = table_->lists();
  if (!lists) return;
  for (const detail::HookList& list : lists->by_role) {
    for (const auto& entry : list) {
      const detail::HookEntry::Use use(*entry);
      if (!use || !is_hook(entry->role)) continue;
      visit(std::get_if<Hook>(&use.action()), std::get_if<BackwardHook>(&use.action()));
    }
  }
}

void Hookable::check_one_hook(const std::type_info& type, size_t count) const {
  TORCH_CHECK(count == 1, "tenter: expected one hook of the type ", c10::demangle(type.name()),
              " on ", name(), ", but it has ", count, ". hooks<T>() returns any number of them.");
}

void Hookable::remove_all_hooks() { table_->remove_hooks(); }

bool Hookable::is_sealed() const noexcept { return table_->watchers.any_seal(); }

void Hookable::unregister_module(const std::string& name) {
  check_may_drop_child(name);
  const Changing changing(*this, Change::kChildren);
  torch::nn::Module::unregister_module(name);
}

}  // namespace tenter
