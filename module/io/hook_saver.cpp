#include "module/io/hook_saver.h"

#include "hooks/hook_table.h"
#include "hooks/named_types.h"
#include "module/io/stored_state.h"
#include "module/io/wording.h"
#include "module/tools/parametrized.h"

namespace tenter::io {

StoredModule HookSaver::describe(const std::string& path, const Hookable& module) {
  StoredModule stored{.caches = detail::has_scope(module)};
  const std::string where = name_module(path, module);
  if (const auto lists = detail::table_of(module)->lists()) {
    for (const detail::HookList& list : lists->by_role) {
      for (const auto& entry : list) {
        if (auto hook = describe(*entry, where)) stored.hooks.push_back(*std::move(hook));
      }
    }
  }
  for (const auto& [parameter, steps] : detail::parametrizations_of(module)) {
    for (const auto& step : steps) {
      const Parametrization& parametrization = *step;
      const auto* type = detail::parametrization_types().find(typeid(parametrization));
      TORCH_CHECK(type, "tenter: cannot save the parametrization ", step->name(), " of ",
                  quote(parameter), " in ", where,
                  ". Give its type a name with TENTER_REGISTER_PARAMETRIZATION, or call "
                  "remove_parametrizations() first.");
      HookState options;
      step->save_options(options);
      stored.parametrizations[parameter].push_back({type->name, store(options)});
    }
  }
  return stored;
}

std::optional<StoredHook> HookSaver::describe(detail::HookEntry& entry, const std::string& where) {
  if (!is_hook(entry.role) || entry.options.transient) return std::nullopt;
  const detail::HookEntry::Use use(entry);
  if (!use) return std::nullopt;
  const auto* type = detail::hook_types().find(*entry.type);
  TORCH_CHECK(type, "tenter: cannot save a hook on ", where,
              ", because its type has no name: ", c10::demangle(entry.type->name()),
              ". Make it a struct and name that with TENTER_REGISTER_HOOK, or register the hook "
              "with {.transient = true} to leave it out of files.");
  HookState state;
  if (const auto* hook = std::get_if<Hook>(&use.action())) {
    type->factory.forward.save(*hook, state);
  } else {
    type->factory.backward.save(std::get<BackwardHook>(use.action()), state);
  }
  return StoredHook{type->name, static_cast<uint8_t>(entry.role), entry.options.prepend,
                    entry.options.always_call, store(state)};
}

StoredState HookSaver::store(const HookState& state) {
  return store_state(state, [&](const at::Tensor& tensor) {
    if (!names_) {
      names_.emplace();
      for (const auto& [name, own] : model_tensors(root_)) {
        names_->emplace(own.unsafeGetTensorImpl(), TensorName{.name = name, .in_model = true});
      }
    }
    const TensorName fresh{.name = c10::str(kHookTensorPrefix, hook_tensors_.size()),
                           .requires_grad = tensor.requires_grad()};
    const auto [known, is_new] = names_->emplace(tensor.unsafeGetTensorImpl(), fresh);
    if (is_new) hook_tensors_.emplace(fresh.name, tensor);
    return known->second;
  });
}

}  // namespace tenter::io
