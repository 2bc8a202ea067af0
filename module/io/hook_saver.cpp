#include "module/io/hook_saver.h"

#include "hooks/hook_table.h"
#include "hooks/named_types.h"
#include "module/io/formats/text.h"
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
  if (detail::table_of(module)->order_edited) {
    stored.order = module.named_parameters(/*recurse=*/false).keys();
    std::ranges::copy(module.named_children().keys(), std::back_inserter(stored.order));
    if (const auto all = detail::Parametrizations::of(module)) {
      for (const std::string& name : all->named_children().keys()) {
        stored.order.push_back(join_path(detail::Parametrizations::kKey, name));
      }
    }
  }
  return stored;
}

std::optional<StoredHook> HookSaver::describe(detail::HookEntry& entry, const std::string& where) {
  if (!is_hook(entry.role) || entry.options.transient) return std::nullopt;
  const auto* type = detail::hook_types().find(*entry.type);
  TORCH_CHECK(type, "tenter: cannot save a hook on ", where,
              ", because its type has no name: ", c10::demangle(entry.type->name()),
              ". Make it a struct and name that with TENTER_REGISTER_HOOK, or register the hook "
              "with {.transient = true} to leave it out of files.");
  const std::optional<HookState> state = saved_state(entry);
  if (!state) return std::nullopt;
  return StoredHook{type->name,
                    static_cast<uint8_t>(entry.role),
                    entry.options.prepend,
                    entry.options.always_call,
                    store(*state),
                    entry.options.traced};
}

HookSaver::Names& HookSaver::names() {
  if (names_) return *names_;
  names_.emplace();
  for (const auto& [name, own] : model_tensors(root_)) {
    names_->emplace(own.unsafeGetTensorImpl(), TensorName{.name = name, .in_model = true});
    if (const auto span = detail::span_of(own)) spans_[span->storage].emplace_back(*span, name);
  }
  return *names_;
}

std::optional<std::string> HookSaver::name_of(const at::Tensor& tensor) {
  const auto found = names().find(tensor.unsafeGetTensorImpl());
  return found == names().end() ? std::nullopt : std::optional(found->second.name);
}

std::optional<std::string> HookSaver::overlapped_by(const at::Tensor& tensor) {
  const auto span = detail::span_of(tensor);
  if (!span) return std::nullopt;
  for (const auto& [other, name] : spans_[span->storage]) {
    if (span->overlaps(other)) return name;
  }
  return std::nullopt;
}

TensorName HookSaver::add_extra(const at::Tensor& tensor, bool requires_grad) {
  TensorName fresh{.name = c10::str(kExtraTensorPrefix, extra_tensors_.size()),
                   .requires_grad = requires_grad};
  extra_tensors_.emplace(fresh.name, tensor);
  return fresh;
}

TensorName HookSaver::add_hooks_own(const at::Tensor& tensor) {
  const auto span = detail::span_of(tensor);
  if (!span) return add_extra(tensor, tensor.requires_grad());
  auto& neighbours = hooks_own_[span->storage];
  for (const auto& [other_span, other] : neighbours) {
    if (!span->overlaps(other_span)) continue;
    if (!tensor.requires_grad() && !other.requires_grad() &&
        detail::view_of(tensor) == detail::view_of(other)) {
      return names().at(other.unsafeGetTensorImpl());
    }
    // No error, since it does not matter to hooks that only read them.
    TORCH_WARN("tenter: hooks hold tensors that overlap, which a load will make separate. If one ",
               "is written to, let them hold the same tensor, and take the views when they run.");
    break;
  }
  neighbours.emplace_back(*span, tensor);
  return add_extra(tensor, tensor.requires_grad());
}

StoredState HookSaver::store(const HookState& state) {
  return store_state(state, [&](const at::Tensor& tensor) {
    if (name_of(tensor)) return names().at(tensor.unsafeGetTensorImpl());
    const auto base = tensor.is_view() && tensor.requires_grad()
                          ? name_of(at::Tensor(tensor._base()))
                          : overlapped_by(tensor);
    TORCH_CHECK(!base, "tenter: cannot save a hook that holds a view of ", quote(*base),
                ", which would come back as a copy. Let it hold that tensor, and take the view "
                "when it runs.");
    return names()[tensor.unsafeGetTensorImpl()] = add_hooks_own(tensor);
  });
}

StoredState HookSaver::store_copies(const HookState& state) {
  return store_state(
      state, [&](const at::Tensor& tensor) { return add_extra(tensor, /*requires_grad=*/false); });
}

}  // namespace tenter::io
