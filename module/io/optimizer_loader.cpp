#include "module/io/optimizer_loader.h"

#include <absl/container/flat_hash_map.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>

#include "module/io/opened_file.h"
#include "module/io/stored_state.h"
#include "module/io/wording.h"

namespace tenter::io {

OptimizerLoader::OptimizerLoader(torch::optim::Optimizer& optimizer, const StoredOptimizer& stored,
                                 const Trainables& trainables, const FindTensor& find_tensor)
    : optimizer_(optimizer), type_(type_of(optimizer)), groups_(optimizer.param_groups().size()) {
  TORCH_CHECK(stored.type == type_.name, "expected the state of ", type_.name,
              ", but it is that of ", quote(stored.type), ". Pass an optimizer of that type");
  // A step writes to the state, whatever mode this runs in.
  const c10::InferenceMode ordinary_tensors(false);
  const at::NoGradGuard no_grad;
  plan_groups(stored, trainables, find_tensor);
  plan_states(stored, trainables, find_tensor);
}

void OptimizerLoader::plan_groups(const StoredOptimizer& stored, const Trainables& trainables,
                                  const FindTensor& find_tensor) {
  // A shared module's parameter may be there several times.
  struct Held {
    size_t group = 0;
    size_t unplaced = 0;
    bool in_file = false;
  };
  absl::flat_hash_map<const void*, Held> held;
  for (size_t i = 0; i < groups_.size(); ++i) {
    for (const at::Tensor& tensor : optimizer_.param_groups()[i].params()) {
      ++held.try_emplace(tensor.unsafeGetTensorImpl(), Held{i}).first->second.unplaced;
    }
  }
  const auto find_held = [&](const std::string& name) -> Held* {
    if (!trainables.contains(name)) return nullptr;
    const auto found = held.find(trainables.at(name).present.unsafeGetTensorImpl());
    return found == held.end() ? nullptr : &found->second;
  };

  std::vector<const StoredGroup*> sources(groups_.size());
  for (const StoredGroup& source : stored.groups) {
    const auto first = std::ranges::find_if(source.parameters, find_held);
    for (const std::string& name : source.parameters) {
      Held* const ours = find_held(name);
      const bool is_new = trainables.contains(name) && !trainables.at(name).present.defined();
      if (ours == nullptr && (!is_new || first == source.parameters.end())) {
        keys_.unexpected_keys.push_back(name);
        continue;
      }
      const size_t index = (ours != nullptr ? ours : find_held(*first))->group;
      TORCH_CHECK(sources[index] == nullptr || sources[index] == &source, "it has ", quote(name),
                  " and ", quote(groups_[index].members[0].name),
                  " in different groups, but this optimizer has them in one. Make the groups as "
                  "they were saved");
      sources[index] = &source;
      if (ours != nullptr) {
        if (ours->unplaced == 0) continue;
        --ours->unplaced;
        ours->in_file = true;
      }
      groups_[index].members.push_back({name, trainables.at(name).present});
    }
  }

  absl::flat_hash_map<const void*, std::string> names;
  for (const auto& [name, trainable] : trainables)
    names.emplace(trainable.present.unsafeGetTensorImpl(), name);
  for (size_t i = 0; i < groups_.size(); ++i) {
    if (sources[i] != nullptr) {
      groups_[i].options = type_.load_options(restore_state(
          sources[i]->options, [&](const std::string& /*key*/, const TensorName& tensor) {
            return aligned(find_tensor(tensor.name));
          }));
    }
    for (const at::Tensor& tensor : optimizer_.param_groups()[i].params()) {
      Held& ours = held.at(tensor.unsafeGetTensorImpl());
      if (ours.unplaced == 0) continue;
      --ours.unplaced;
      groups_[i].members.push_back({"", tensor});
      if (ours.in_file) continue;
      keys_.missing_keys.push_back(
          names.try_emplace(tensor.unsafeGetTensorImpl(), "(not the model's)").first->second);
    }
  }
}

void OptimizerLoader::plan_states(const StoredOptimizer& stored, const Trainables& trainables,
                                  const FindTensor& find_tensor) {
  for (const Group& group : groups_) {
    const auto present =
        std::ranges::find_if(group.members, [](const Member& m) { return m.tensor.defined(); });
    int64_t elements = 0;
    for (const Member& member : group.members) {
      elements += (member.name.empty() ? member.tensor : trainables.at(member.name).form).numel();
    }
    for (const Member& member : group.members) {
      if (member.name.empty() || !states_.try_emplace(member.name).second) continue;
      const auto found = stored.states.find(member.name);
      if (found == stored.states.end() || found->second.empty()) continue;
      const at::Tensor& form = trainables.at(member.name).form;
      const at::Device device =
          (member.tensor.defined() ? member.tensor : present->tensor).device();
      const auto copy = [&](const std::string& key, const TensorName& name) {
        const at::Tensor tensor = find_tensor(name.name);
        const bool is_count = key == "step";
        const bool fits = type_.has_flat_state() || is_count
                              ? tensor.numel() == 1 || (!is_count && tensor.numel() == elements)
                              : tensor.sizes() == form.sizes();
        TORCH_CHECK(fits, "its ", quote(key), " for ", quote(member.name), " has the shape ",
                    tensor.sizes(), ", but the parameter has ", form.sizes());
        if (is_count) return aligned(tensor);
        if (type_.has_flat_state())
          return aligned(tensor).to(device, tensor.scalar_type(), false, /*copy=*/true);
        return at::empty_like(form, form.options().device(device)).copy_(aligned(tensor));
      };
      states_[member.name] = type_.load_state(restore_state(found->second, copy));
    }
  }
}

void OptimizerLoader::commit(const StateDict& model) {
  for (size_t i = 0; i < groups_.size(); ++i) {
    torch::optim::OptimizerParamGroup& group = optimizer_.param_groups()[i];
    if (groups_[i].options) group.set_options(std::move(groups_[i].options));
    group.params().clear();
    for (const Member& member : groups_[i].members) {
      const at::Tensor& tensor = group.params().emplace_back(
          member.tensor.defined() ? member.tensor : model.at(member.name));
      auto state = states_.extract(member.name);
      if (!state) continue;
      if (state.mapped()) {
        optimizer_.state()[tensor.unsafeGetTensorImpl()] = std::move(state.mapped());
      } else {
        optimizer_.state().erase(tensor.unsafeGetTensorImpl());
      }
    }
  }
}

}  // namespace tenter::io
