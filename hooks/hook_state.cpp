#include <tenter/hook_state.h>

#include <array>

#include "hooks/named_types.h"

namespace tenter {

const HookState::Value& HookState::find(const std::string& key, const Value& of_kind) const {
  static constexpr std::array<std::string_view, std::variant_size_v<Value>> kKinds{
      "a bool", "an integer", "an integer", "a floating-point number", "a string", "a tensor"};
  const auto found = values_.find(key);
  TORCH_CHECK(found != values_.end(), "tenter: nothing was saved under \"", key,
              "\". If that can be, ask contains() first.");
  TORCH_CHECK_TYPE(kKinds[found->second.index()] == kKinds[of_kind.index()], "tenter: expected ",
                   kKinds[of_kind.index()], " under \"", key, "\", but ",
                   kKinds[found->second.index()], " was saved.");
  return found->second;
}

uint64_t HookState::integer(const std::string& key, int64_t min, uint64_t max) const {
  const auto in_range = [&](auto value) -> uint64_t {
    TORCH_CHECK_VALUE(std::cmp_greater_equal(value, min) && std::cmp_less_equal(value, max),
                      "tenter: expected an integer from ", min, " to ", max, " under \"", key,
                      "\", but ", value, " was saved. Ask for a wider type.");
    return value;
  };
  const Value& value = find(key, int64_t{0});
  const auto* with_sign = std::get_if<int64_t>(&value);
  return with_sign != nullptr ? in_range(*with_sign) : in_range(std::get<uint64_t>(value));
}

namespace detail {

NamedTypes<HookCodecs>& hook_types() {
  static auto* const types = new NamedTypes<HookCodecs>;
  return *types;
}

bool is_savable(const HookEntry& entry) {
  return is_hook(entry.role) && !entry.options.transient &&
         hook_types().find(*entry.type) != nullptr;
}

std::optional<HookState> saved_state(HookEntry& entry) {
  return entry.options.transient ? std::nullopt : state_of(entry);
}

std::optional<HookState> state_of(HookEntry& entry) {
  const HookEntry::Use use(entry);
  if (!use || !is_hook(entry.role)) return std::nullopt;
  const auto* const type = hook_types().find(*entry.type);
  if (type == nullptr) return std::nullopt;
  const HookCodecs& codecs = type->factory;
  HookState state;
  if (const auto* hook = std::get_if<Hook>(&use.action())) {
    codecs.forward.save(*hook, state);
  } else {
    codecs.backward.save(std::get<BackwardHook>(use.action()), state);
  }
  return state;
}

at::Tensor tensor_in(const std::optional<HookState>& state, const std::string& key) {
  if (!state || !state->contains(key)) return {};
  const auto* const tensor = std::get_if<at::Tensor>(&state->values().at(key));
  return tensor != nullptr ? *tensor : at::Tensor();
}

Action action_from(const HookCodecs& codecs, Role role, const HookState& state) {
  const auto make = [&](const auto& codec) {
    return codec.load ? Action(codec.load(state)) : Action();
  };
  return role <= Role::kForward ? make(codecs.forward) : make(codecs.backward);
}

bool register_hook_type(std::string name, const std::type_info& type, HookCodecs codecs) {
  hook_types().add({std::move(name), &type, codecs});
  return true;
}

}  // namespace detail
}  // namespace tenter
