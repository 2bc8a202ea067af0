#include "dispatch/tree_snapshot.h"

#include "hooks/access.h"
#include "hooks/member_bytes.h"

namespace tenter::detail {
namespace {

std::vector<const torch::nn::Module*> addresses_of_children(const torch::nn::Module& module) {
  std::vector<const torch::nn::Module*> addresses;
  for (const auto& child : module.children()) addresses.push_back(child.get());
  return addresses;
}

std::string bytes_of_members(const torch::nn::Module& holder) {
  const auto* outer = holder.as<Hookable>();
  const torch::nn::Module& module =
      outer != nullptr && outer->adopted() != nullptr ? *outer->adopted() : holder;
  const auto* hookable = module.as<Hookable>();
  if (hookable != nullptr && !Access::has_user_members(*hookable)) return {};
  const auto [before, after] = member_bytes(module);
  return std::string(before).append(after);
}

}  // namespace

TreeSnapshot::TreeSnapshot(const WatchedTree& tree) : tree_(tree) {
  states_.reserve(tree.nodes().size());
  for (const WatchedTree::Node& node : tree.nodes()) {
    State& state = states_.emplace_back();
    state.had_second_owner = node.owner.use_count() > 1 && !node.key.empty();
    const auto module = node.pin();
    if (!module) continue;
    state.existed = true;
    state.training = module->is_training();
    state.children = addresses_of_children(*module);
    state.tensors = tensors_of(*module);
    state.members = bytes_of_members(*module);
  }
}

std::vector<TreeSnapshot::TensorIdentity> TreeSnapshot::tensors_of(
    const torch::nn::Module& module) {
  std::vector<TensorIdentity> identities;
  for (const auto& tensors : {module.parameters(false), module.buffers(false)}) {
    for (const at::Tensor& tensor : tensors) {
      identities.push_back({tensor.unsafeGetTensorImpl(),
                            tensor.has_storage() ? tensor.storage().data() : nullptr,
                            tensor.scalar_type(), tensor.sizes().vec()});
    }
  }
  return identities;
}

std::optional<std::string> TreeSnapshot::find(Differs differs) const {
  for (size_t label = 0; label < states_.size(); ++label) {
    if (!states_[label].existed) continue;
    const auto module = tree_.nodes()[label].pin();
    const char* const what = module ? differs(*module, states_[label]) : " was destroyed";
    if (what != nullptr) return tree_.describe(label) + what;
  }
  return std::nullopt;
}

std::optional<std::string> TreeSnapshot::find_structural_edit() const {
  auto edit = find([](const torch::nn::Module& module, const State& state) -> const char* {
    if (addresses_of_children(module) != state.children) return " has other children";
    return tensors_of(module) != state.tensors ? " has other parameters or buffers" : nullptr;
  });
  for (size_t label = 0; !edit && label < states_.size(); ++label) {
    if (states_[label].had_second_owner && tree_.nodes()[label].owner.use_count() == 1) {
      edit = tree_.describe(label) + " is still registered, but no member holds it any more";
    }
  }
  return edit;
}

std::optional<std::string> TreeSnapshot::find_mode_change() const {
  return find([](const torch::nn::Module& module, const State& state) {
    return module.is_training() != state.training ? " is in another training mode" : nullptr;
  });
}

std::optional<std::string> TreeSnapshot::find_member_edit() const {
  return find([](const torch::nn::Module& module, const State& state) {
    // The size of a type may have become known since.
    const bool same = state.members.empty() || bytes_of_members(module) == state.members;
    return same ? nullptr : " has a member that was assigned to";
  });
}

}  // namespace tenter::detail
