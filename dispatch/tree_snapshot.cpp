#include "dispatch/tree_snapshot.h"

#include <torch/nn/modules/linear.h>
#include <torch/nn/modules/normalization.h>
#include <torch/nn/modules/upsampling.h>

#include <algorithm>
#include <span>

#include "dispatch/held_modules.h"
#include "hooks/access.h"
#include "hooks/hook_table.h"
#include "hooks/member_bytes.h"
#include "hooks/stock_members.h"
#include "hooks/tied_weights.h"

namespace tenter::detail {
namespace {

constexpr const char* kUnknownSize =
    " has members that tenter cannot compare. Put it in a holder or a shared_ptr, in a file that "
    "includes tenter, or seal it first";
constexpr const char* kHiddenChild =
    " may hold a child where tenter cannot compare it. Keep its children in members, a "
    "ModuleList or a ModuleDict, or seal it first";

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

// The contents of the options that are vectors, which an assignment may overwrite in place.
std::vector<std::string_view> listed_options(const torch::nn::Module& body) {
  std::vector<std::string_view> lists;
  const auto add = [&](const auto& list) {
    lists.emplace_back(reinterpret_cast<const char*>(list.data()), std::span(list).size_bytes());
  };
  if (const auto* upsample = body.as<torch::nn::Upsample>()) {
    if (const auto& size = upsample->options.size()) add(*size);
    if (const auto& factors = upsample->options.scale_factor()) add(*factors);
  } else if (const auto* norm = body.as<torch::nn::LayerNorm>()) {
    add(norm->options.normalized_shape());
  } else if (const auto* unflatten = body.as<torch::nn::Unflatten>()) {
    add(unflatten->options.sizes());
  }
  return lists;
}

// Whether a member that was not found may hold a child. tenter's own layers do not count, because
// their holders announce an assignment. `other_owners` counts those that are known to be no member.
bool may_hide_a_child(const torch::nn::Module& body, const HeldModules& held,
                      int64_t other_owners) {
  return std::ranges::any_of(StockMembers::children(body), [&](const auto& item) {
    const torch::nn::Module* child = item->get();
    if (child == nullptr || held.contains(*child) || item->use_count() <= other_owners)
      return false;
    const auto* const hookable = child->as<Hookable>();
    return hookable == nullptr
               ? child->as<Attachment>() == nullptr
               : hookable->adopted() == nullptr && Access::has_user_members(*hookable);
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

TreeSnapshot::Registry::Registry(const torch::nn::Module& module)
    : hookable(module.as<Hookable>()) {
  for (const auto& item : StockMembers::children(module)) children.push_back(item->get());
  for (const auto& item : StockMembers::parameters(module)) parameters.emplace_back(*item);
  for (const auto& item : StockMembers::buffers(module)) buffers.emplace_back(*item);
  for (const auto& item : tied_weights(module)) tied.emplace_back(*item);
}

const char* TreeSnapshot::Registry::find_edit(const torch::nn::Module& module) const {
  const auto same_child = [](const auto* child, const auto& item) { return child == item->get(); };
  const auto same_tensor = [](const auto& tensor, const auto& item) { return tensor.is(*item); };
  if (!std::ranges::equal(children, StockMembers::children(module).items(), same_child)) {
    return " has other children";
  }
  return std::ranges::equal(parameters, StockMembers::parameters(module).items(), same_tensor) &&
                 std::ranges::equal(buffers, StockMembers::buffers(module).items(), same_tensor) &&
                 (hookable == nullptr ||
                  std::ranges::equal(tied, table_of(*hookable)->tied_weights.items(), same_tensor))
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
  std::set<const torch::nn::Module*> attached;  // These are tenter's own, and users assign to none.
  states_.reserve(modules.size());
  for (size_t label = 0; label < modules.size(); ++label) {
    if (!modules[label]) continue;
    const torch::nn::Module& module = *modules[label];
    State& state = states_.emplace_back(State{label, module.is_training(), Registry(module)});
    const torch::nn::Module& body = body_of(module);
    if (&body != &module) state.layer_registry.emplace(*(state.layer = &body));

    if (module.as<Attachment>() != nullptr) {
      for (const auto& child : StockMembers::children(module)) attached.insert(child->get());
      continue;
    }
    state.listed = listed_modules(body);
    const auto members = user_members(body);
    if (!members) {
      blind_spots_.push_back({label, kUnknownSize, false});
      continue;
    }
    for (const std::string_view bytes : *members) state.watch(bytes, computed);
    for (const std::string_view bytes : listed_options(body)) state.watch(bytes, {});

    const auto* const hookable = body.as<Hookable>();
    if ((hookable != nullptr && !Access::has_user_members(*hookable)) ||
        StockMembers::children(body).is_empty() || attached.contains(&body) ||
        (*members)[0].size() + (*members)[1].size() <= sizeof(void*)) {
      continue;
    }
    const HeldModules held(module);
    // `modules` and the parent own each child. A Hooked keeps two more lists of them.
    if (may_hide_a_child(body, held, &body == &module ? 2 : 4)) {
      blind_spots_.push_back({label, kHiddenChild, false});
    }
  }
}

void TreeSnapshot::State::watch(std::string_view rest, const std::set<const char*>& computed) {
  while (!rest.empty()) {
    const auto next = computed.lower_bound(rest.data());
    const bool inside = next != computed.end() && std::less<>()(*next, &rest.back());
    const std::string_view bytes = inside ? rest.substr(0, *next - rest.data()) : rest;
    members.emplace_back(bytes, bytes);
    rest.remove_prefix(bytes.size() + (inside ? sizeof(at::Tensor) : 0));
  }
}

std::optional<TreeSnapshot::Edit> TreeSnapshot::find_blind_spot() const {
  const auto found = std::ranges::find_if(
      blind_spots_, [&](const Edit& spot) { return !tree_.was_always_sealed(spot.label); });
  return found == blind_spots_.end() ? std::nullopt : std::optional(*found);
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
    if (!state.listed.empty() && listed_modules(body_of(*module)) != state.listed) {
      return Edit{state.label, " has a member that was assigned to", false};
    }
    for (const auto& [now, then] : state.members) {
      if (now != then) return Edit{state.label, " has a member that was assigned to", false};
    }
  }
  return std::nullopt;
}

}  // namespace tenter::detail
