#include "module/io/hook_loader.h"

#include <ATen/Context.h>
#include <absl/container/flat_hash_map.h>
#include <c10/core/InferenceMode.h>

#include <algorithm>
#include <ranges>
#include <set>
#include <typeindex>

#include "hooks/named_types.h"
#include "hooks/stock_members.h"
#include "module/io/formats/text.h"
#include "module/io/opened_file.h"
#include "module/io/predecessors.h"
#include "module/io/stored_state.h"
#include "module/io/wording.h"

namespace tenter::io {
namespace {

// Preparing a parametrization may draw numbers, which a load then overwrites.
class KeepRandomState {
 public:
  explicit KeepRandomState(const Hookable& module) {
    const auto parameters = module.parameters();
    generator_ = at::globalContext().defaultGenerator(parameters.empty() ? at::kCPU
                                                                         : parameters[0].device());
    const std::scoped_lock lock(generator_.mutex());
    state_ = generator_.get_state();
  }
  KeepRandomState(const KeepRandomState&) = delete;
  KeepRandomState& operator=(const KeepRandomState&) = delete;
  ~KeepRandomState() {  // NOLINT(bugprone-exception-escape): the state is the generator's own.
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(state_);
  }

 private:
  at::Generator generator_;
  at::Tensor state_;
};

bool names_a_model_tensor(const StoredState& state) {
  return std::ranges::any_of(state, [](const auto& item) {
    const auto* tensor = std::get_if<TensorName>(&item.second);
    return tensor != nullptr && tensor->in_model;
  });
}

bool has_savable_hook(const Hookable& module) {
  const auto lists = detail::table_of(module)->lists();
  return lists && std::ranges::any_of(lists->by_role | std::views::join,
                                      [](const auto& entry) { return is_savable(*entry); });
}

bool same_types(const detail::Steps& ours, const detail::Steps& theirs) {
  const auto type = [](const auto& step) -> std::type_index {
    const Parametrization& parametrization = *step;
    return typeid(parametrization);
  };
  return std::ranges::equal(ours, theirs, {}, type, type);
}

void restore_order(Hookable& module, const std::vector<std::string>& order) {
  if (order.empty()) return;
  using detail::StockMembers;
  detail::reorder(StockMembers::parameters(module), order);
  detail::reorder(StockMembers::children(module), order);
  detail::table_of(module)->order_edited = true;
  const auto all = detail::Parametrizations::of(module);
  if (!all) return;
  std::vector<std::string> lists;
  lists.reserve(order.size());
  for (const std::string& name : order)
    lists.push_back(name_under(name, detail::Parametrizations::kKey));
  detail::reorder(StockMembers::children(*all), std::move(lists));
}

}  // namespace

HookLoader::HookLoader(torch::nn::Module& root, const Places& places, StoredModules modules,
                       FindTensor find_tensor)
    : root_(root), modules_(std::move(modules)), find_tensor_(std::move(find_tensor)) {
  std::set<std::string> paths;
  absl::flat_hash_map<const Hookable*, size_t> seen;
  for (const Place& place : places) {
    paths.insert(place.path);
    const StoredModule& stored = modules_[place.path];
    const size_t index = seen.emplace(place.module, targets_.size()).first->second;
    if (index == targets_.size()) targets_.push_back({place, &stored});
    attempt(place, [&] {
      const Target& target = targets_[index];
      TORCH_CHECK(*target.stored == stored, "it is also ", quote(target.place.path),
                  ", but the file gives the two different hooks. Build the model as it was saved.");
      try_parametrizations(place, stored);
    });
  }
  for (Target& target : targets_) {
    const std::vector<StoredHook>& hooks = target.stored->hooks;
    const auto predecessors = find_predecessors(*target.place.module, hooks);
    for (size_t i = 0; i < hooks.size(); ++i) {
      attempt(target.place, [&] { target.hooks.push_back(make_hook(hooks[i], predecessors[i])); });
    }
    attempt(target.place, [&] {
      TORCH_CHECK(target.stored->hooks.empty() || !target.place.module->is_sealed(),
                  "the file has hooks for it, but it is sealed. Destroy the Seal, or the stream "
                  "that holds it, first.");
      TORCH_CHECK(!target.place.module->is_sealed() || !has_savable_hook(*target.place.module),
                  "the file would remove a hook that is sealed into a stream. Destroy the stream "
                  "first.");
    });
  }
  for (const auto& [path, stored] : modules_) {
    if (paths.contains(path) || !stored.has_hooks_or_parametrizations()) continue;
    problems_.push_back("the file has hooks or parametrizations for " + quote(path) +
                        ", but the model has no tenter module there. Use read_checkpoint() and "
                        "load_state_dict() to take the tensors alone.");
  }
}

void HookLoader::attempt(const Place& place, absl::FunctionRef<void()> step) {
  try {
    step();
  } catch (const c10::Error& error) {
    problems_.push_back(name_module(place.path, *place.module) + ": " + error.msg());
  }
}

const StateDict& HookLoader::expected() {
  if (!expected_) expected_ = model_tensors(root_);
  return *expected_;
}

Trainables HookLoader::trainables() {
  Trainables all;
  for (const auto& [name, tensor] : expected())
    all[name] = {tensor, tensor.is_meta() ? at::Tensor() : tensor};
  for (const auto& [name, tensor] : to_be_originals_) all[name].present = tensor;
  for (const auto& [name, tensor] : hook_tensors_) all[name] = {tensor, tensor};
  return all;
}

void HookLoader::try_parametrizations(const Place& place, const StoredModule& stored) {
  const auto present = detail::parametrizations_of(*place.module);
  const auto refuse_other = [](const std::string& parameter) {
    TORCH_CHECK(false, quote(parameter),
                " is not parametrized as in the file. Call remove_parametrizations() first.");
  };
  for (const auto& [parameter, steps] : present) {
    if (!stored.parametrizations.contains(parameter)) refuse_other(parameter);
  }
  for (const auto& [parameter, stored_steps] : stored.parametrizations) {
    const detail::Steps steps = make_steps(stored_steps);
    if (present.contains(parameter)) {
      if (!same_types(present.at(parameter), steps)) refuse_other(parameter);
      continue;
    }
    const KeepRandomState random_state(*place.module);
    const auto added = detail::tensors_if_parametrized(*place.module, parameter, steps);
    expected();
    expected_->erase(join_path(place.path, parameter));
    for (const auto& [name, tensor] : added.tensors) {
      expected_->emplace(join_path(place.path, name), tensor);
    }
    to_be_originals_[join_path(place.path, added.last_original)] =
        place.module->named_parameters(false)[parameter];
  }
}

detail::Steps HookLoader::make_steps(const std::vector<StoredParametrization>& stored) {
  detail::Steps steps;
  for (const StoredParametrization& step : stored) {
    const auto* type = detail::parametrization_types().find(step.type);
    TORCH_CHECK(type, "the file has a parametrization of the unknown type ", quote(step.type),
                ". Link the code that names it with TENTER_REGISTER_PARAMETRIZATION.");
    steps.emplace_back(type->factory())->load_options(restore(step.options));
  }
  return steps;
}

detail::NewHook HookLoader::make_hook(const StoredHook& stored,
                                      const std::shared_ptr<detail::HookEntry>& predecessor) {
  const auto* type = detail::hook_types().find(stored.type);
  TORCH_CHECK(type, "the file has a hook of the unknown type ", quote(stored.type),
              ". Link the code that names it with TENTER_REGISTER_HOOK, or use read_checkpoint() "
              "and load_state_dict() to take the tensors alone.");
  const auto role = static_cast<detail::Role>(stored.kind);
  detail::Action action =
      action_from(type->factory, role,
                  restore(stored.state, predecessor ? saved_state(*predecessor) : std::nullopt));
  TORCH_CHECK(!std::holds_alternative<std::monostate>(action), "the file has ", quote(stored.type),
              " as a kind of hook that ", c10::demangle(type->type->name()),
              " cannot be. Register the type that was saved.");
  return {role,
          std::move(action),
          {.prepend = stored.prepend, .always_call = stored.always_call, .traced = stored.traced},
          predecessor};
}

HookState HookLoader::restore(const StoredState& stored, const std::optional<HookState>& before) {
  return restore_state(stored, [&](const std::string& key, const TensorName& tensor) {
    return restore(tensor, detail::tensor_in(before, key));
  });
}

at::Tensor HookLoader::restore(const TensorName& tensor, const at::Tensor& before) {
  const StateDict& model = expected();
  if (tensor.in_model && tensor.name.starts_with(kOutside)) {
    TORCH_CHECK(before.defined(), "a hook in the file holds ",
                quote(tensor.name.substr(kOutside.size())),
                ", which is outside of this module. Add that hook before loading, or save and load "
                "the whole model with tenter::save and tenter::load.");
    return before;
  }
  if (tensor.in_model) {
    TORCH_CHECK(model.contains(tensor.name), "a hook in the file holds the model's ",
                quote(tensor.name), ", which this model lacks.");
    return model.at(tensor.name);
  }
  if (hook_tensors_.contains(tensor.name)) return hook_tensors_.at(tensor.name);
  const at::Tensor stored = find_tensor_(tensor.name);
  TORCH_CHECK(stored.defined(), "a hook holds ", quote(tensor.name), ", which the file lacks.");
  // An optimizer may hold it too.
  const auto is_before = [&](const auto& item) { return item.second.is_same(before); };
  if (tensor.requires_grad && before.defined() && before.requires_grad() && before.is_leaf() &&
      before.sizes() == stored.sizes() && std::ranges::none_of(model, is_before) &&
      std::ranges::none_of(hook_tensors_, is_before)) {
    inherited_.emplace_back(before, stored);
    return hook_tensors_[tensor.name] = before;
  }
  at::Tensor copy = aligned(stored).detach().clone();
  const auto real =
      std::ranges::find_if(model, [](const auto& item) { return !item.second.is_meta(); });
  if (real != model.end()) copy = copy.to(real->second.device());
  return hook_tensors_[tensor.name] = copy.set_requires_grad(tensor.requires_grad);
}

void HookLoader::restore_parametrizations() {
  for (const Target& target : targets_) {
    Hookable& module = *target.place.module;
    const auto present = detail::parametrizations_of(module);
    for (const auto& [parameter, stored] : target.stored->parametrizations) {
      if (present.contains(parameter)) {
        for (size_t i = 0; i < stored.size(); ++i) {
          present.at(parameter)[i]->load_options(restore(stored[i].options));
        }
        continue;
      }
      const KeepRandomState random_state(module);
      for (const auto& step : make_steps(stored)) parametrize(module, parameter, step);
    }
    restore_order(module, target.stored->order);
  }
}

std::vector<LoadedHook> HookLoader::restore_hooks() {
  expected_.reset();
  for (const auto& [tensor, values] : inherited_) {
    const c10::InferenceMode any_tensor;
    tensor.copy_(aligned(values));
  }
  for (Target& target : targets_) {
    // Anew, now that those tensors exist and have their values.
    for (size_t i = 0; i < target.hooks.size(); ++i) {
      const StoredHook& stored = target.stored->hooks[i];
      if (names_a_model_tensor(stored.state))
        target.hooks[i] = make_hook(stored, target.hooks[i].predecessor);
    }
  }
  std::vector<LoadedHook> loaded;
  for (Target& target : targets_) {
    if (target.stored->caches) detail::update_scope(*target.place.module);
    const auto handles = detail::table_of(*target.place.module)
                             ->replace(detail::is_savable, std::move(target.hooks));
    for (size_t i = 0; i < handles.size(); ++i) {
      const StoredHook& stored = target.stored->hooks[i];
      loaded.push_back(
          {target.place.path, stored.type, static_cast<HookKind>(stored.kind), handles[i]});
    }
  }
  return loaded;
}

}  // namespace tenter::io
