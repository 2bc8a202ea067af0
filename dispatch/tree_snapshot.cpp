#include "dispatch/tree_snapshot.h"

#include <algorithm>
#include <set>
#include <span>

#include "hooks/access.h"
#include "hooks/member_bytes.h"
#include "hooks/stock_members.h"

namespace tenter::detail {
namespace {

const void* memory_of(const at::Tensor& tensor) {
  return tensor.has_storage() ? tensor.storage().data() : nullptr;
}

// The members that hold a parametrized value during a call, and nothing between calls.
void add_computed_members(const torch::nn::Module& module, std::set<const char*>& members) {
  for (const auto& child : StockMembers::children(module)) {
    if (!*child || (*child)->as<Attachment>() == nullptr) continue;
    auto& owner = const_cast<Hookable&>(*module.as<Hookable>());
    for (const auto& list : StockMembers::children(**child)) {
      members.insert(reinterpret_cast<const char*>(Access::parameter_member(owner, list.key())));
    }
  }
}

// Empty if the size is unknown.
std::optional<std::array<std::string_view, 2>> user_members(const torch::nn::Module& body) {
  const auto* const hookable = body.as<Hookable>();
  if (hookable != nullptr && !Access::has_user_members(*hookable)) {
    return std::array<std::string_view, 2>{Access::option_bytes(*hookable)};
  }
  return module_size(typeid(body)) ? std::optional(member_bytes(body)) : std::nullopt;
}

// Whether a child that could be swapped for a hooked one is held somewhere else, as in a vector.
// tenter's own layers do not count, because their holders announce an assignment.
bool holds_a_child_apart(const torch::nn::Module& body, std::span<const std::string_view> members) {
  return std::ranges::any_of(StockMembers::children(body), [&](const auto& item) {
    const torch::nn::Module* child = item->get();
    if (child == nullptr || child->as<Attachment>() != nullptr) return false;
    const auto* const hookable = child->as<Hookable>();
    const bool is_unheard =
        hookable == nullptr ? !StockMembers::children(*child).is_empty()
                            : hookable->adopted() == nullptr && Access::has_user_members(*hookable);
    const void* const address = dynamic_cast<const void*>(child);
    const std::string_view pointer(reinterpret_cast<const char*>(&address), sizeof address);
    return is_unheard && std::ranges::none_of(members, [&](std::string_view bytes) {
             return bytes.find(pointer) != std::string_view::npos;
           });
  });
}

}  // namespace

TreeSnapshot::TensorIdentity::TensorIdentity(const at::Tensor& tensor)
    : object(tensor.unsafeGetTensorImpl()) {
  if (!tensor.defined()) return;
  memory = memory_of(tensor);
  dtype = tensor.dtype();
  sizes = tensor.sizes().vec();
}

bool TreeSnapshot::TensorIdentity::is(const at::Tensor& tensor) const {
  return tensor.unsafeGetTensorImpl() == object &&
         (!tensor.defined() ||
          (memory_of(tensor) == memory && tensor.dtype() == dtype && tensor.sizes().equals(sizes)));
}

TreeSnapshot::Registry::Registry(const torch::nn::Module& module) {
  for (const auto& item : StockMembers::children(module)) children.push_back(item->get());
  for (const auto& item : StockMembers::parameters(module)) parameters.emplace_back(*item);
  for (const auto& item : StockMembers::buffers(module)) buffers.emplace_back(*item);
}

const char* TreeSnapshot::Registry::find_edit(const torch::nn::Module& module) const {
  const auto same_child = [](const auto* child, const auto& item) { return child == item->get(); };
  const auto same_tensor = [](const auto& tensor, const auto& item) { return tensor.is(*item); };
  if (!std::ranges::equal(children, StockMembers::children(module).items(), same_child)) {
    return " has other children";
  }
  return std::ranges::equal(parameters, StockMembers::parameters(module).items(), same_tensor) &&
                 std::ranges::equal(buffers, StockMembers::buffers(module).items(), same_tensor)
             ? nullptr
             : " has other parameters or buffers";
}

TreeSnapshot::TreeSnapshot(const WatchedTree& tree) : tree_(tree) {
  std::vector<std::shared_ptr<const torch::nn::Module>> modules;
  modules.reserve(tree.nodes().size());
  std::set<const char*> computed;
  for (const WatchedTree::Node& node : tree.nodes()) {
    if (modules.emplace_back(node.pin())) add_computed_members(*modules.back(), computed);
  }
  states_.reserve(modules.size());
  std::vector<bool> attached(modules.size());
  for (size_t label = 0; label < modules.size(); ++label) {
    if (!modules[label]) continue;
    const torch::nn::Module& module = *modules[label];
    State& state = states_.emplace_back(State{label, module.is_training(), Registry(module)});
    const torch::nn::Module& body = body_of(module);
    if (&body != &module) state.layer_registry.emplace(*(state.layer = &body));

    attached[label] = attached[tree.nodes()[label].parent] || module.as<Attachment>() != nullptr;
    if (attached[label]) continue;
    const auto members = user_members(body);
    const auto* const hookable = body.as<Hookable>();
    const bool is_users = hookable == nullptr || Access::has_user_members(*hookable);
    if (!opaque_ && (!members || (is_users && holds_a_child_apart(body, *members))))
      opaque_ = label;
    for (std::string_view rest : members.value_or(std::array<std::string_view, 2>())) {
      while (!rest.empty()) {
        const auto next = computed.lower_bound(rest.data());
        const bool inside = next != computed.end() && std::less<>()(*next, &rest.back());
        const std::string_view bytes = inside ? rest.substr(0, *next - rest.data()) : rest;
        state.members.emplace_back(bytes, bytes);
        rest.remove_prefix(bytes.size() + (inside ? sizeof(at::Tensor) : 0));
      }
    }
  }
}

std::optional<TreeSnapshot::Edit> TreeSnapshot::find_edit() const {
  for (const State& state : states_) {
    const auto module = tree_.nodes()[state.label].pin();
    if (!module) return Edit{state.label, " was destroyed", true};
    const char* what = state.registry.find_edit(*module);
    if (what == nullptr && state.layer != nullptr)
      what = state.layer_registry->find_edit(*state.layer);
    if (what != nullptr) return Edit{state.label, what, true};
    if (module->is_training() != state.training) {
      return Edit{state.label, " is in another training mode", false};
    }
    for (const auto& [now, then] : state.members) {
      if (now != then) return Edit{state.label, " has a member that was assigned to", false};
    }
  }
  return std::nullopt;
}

}  // namespace tenter::detail
