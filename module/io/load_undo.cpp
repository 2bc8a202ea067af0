#include "module/io/load_undo.h"

#include <absl/container/flat_hash_set.h>
#include <c10/core/InferenceMode.h>

#include "hooks/paths.h"
#include "hooks/tensor_view.h"
#include "module/tools/parametrized.h"

namespace tenter::io {

using detail::Parametrizations;
using detail::StockMembers;

Loading::Loading(torch::nn::Module& root) {
  detail::for_each_path(root, [&](const std::string& /*path*/, torch::nn::Module& module) {
    if (const auto* hookable = module.as<Hookable>()) {
      changing_.emplace_back(*hookable, detail::Change::kLoad);
    } else {
      const std::scoped_lock lock(detail::edit_mutex());
      detail::announce_for_stock(&module, detail::Change::kLoad, callbacks_);
    }
  });
}

LoadUndo::LoadUndo(torch::nn::Module& root) : root_(root) {
  absl::flat_hash_set<const torch::nn::Module*> seen;
  detail::for_each_path(root, [&](const std::string& /*path*/, torch::nn::Module& module) {
    if (!seen.insert(&module).second) return;
    for (const auto& own : {module.parameters(false), module.buffers(false)}) {
      for (const at::Tensor& tensor : own)
        tensors_.push_back({tensor, tensor.variable_data(), tensor.grad()});
    }
    if (auto* hookable = module.as<Hookable>()) keep(*hookable);
  });
}

void LoadUndo::keep(Hookable& module) {
  const auto all = Parametrizations::of(module);
  const detail::HookTable& table = *detail::table_of(module);
  KeptModule& kept =
      modules_.emplace_back(KeptModule{&module,
                                       module.weak_from_this().lock(),
                                       detail::Registered(module),
                                       all ? all->named_children() : detail::ModuleDict(),
                                       {},
                                       table.lists(),
                                       table.order_edited});
  for (const auto& item : kept.registered.parameters) {
    at::Tensor* const member = detail::Access::parameter_member(module, item.key());
    if (member != nullptr) kept.members.emplace_back(member, *member);
  }
  for (const auto& [name, steps] : detail::parametrizations_of(module)) {
    for (const auto& step : steps)
      step->save_options(options_.emplace_back(step, HookState()).second);
  }
}

void LoadUndo::keep_values(const at::Tensor& tensor) {
  values_.emplace_back(tensor, tensor.detach().clone());
}

void LoadUndo::restore(const KeptModule& kept) {
  Hookable& module = *kept.module;
  if (const auto all = Parametrizations::of(module)) {
    StockMembers::children(*all) = kept.parametrized;
    if (kept.parametrized.is_empty()) StockMembers::children(module).erase(Parametrizations::kKey);
    StockMembers::parameters(module) = kept.registered.parameters;
    for (const auto& [member, tensor] : kept.members) *member = tensor;
  }
  detail::reorder(StockMembers::parameters(module), kept.registered.parameters.keys());
  detail::reorder(StockMembers::children(module), kept.registered.children.keys());
  detail::HookTable& table = *detail::table_of(module);
  table.order_edited = kept.order_edited;
  table.restore(kept.lists, [](const detail::HookEntry& entry) {
    return entry.role == detail::Role::kScope || is_savable(entry);
  });
}

void LoadUndo::restore() {
  const Loading loading(root_);
  for (const KeptModule& kept : modules_) restore(kept);
  for (const auto& [step, options] : options_) step->load_options(options);
  for (const KeptTensor& kept : tensors_) {
    if (!kept.tensor.has_storage() || detail::view_of(kept.tensor) == detail::view_of(kept.data))
      continue;
    kept.tensor.set_data(kept.data);
    if (kept.gradient.defined()) kept.tensor.mutable_grad() = kept.gradient;
  }
  const c10::InferenceMode any_tensor;
  for (const auto& [tensor, values] : values_) tensor.copy_(values);
}

}  // namespace tenter::io
