#include "module/io/formats/stored_module.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "module/io/formats/json.h"
#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

constexpr std::array<std::string_view, 4> kKindNames{"forward_pre", "forward", "backward_pre",
                                                     "backward"};

// Numbers are strings, because JSON's own lose digits in many tools and have no NaN.
struct ValueEncoder {
  Json operator()(bool value) const { return {{"bool", value}}; }
  Json operator()(int64_t value) const { return {{"int", std::to_string(value)}}; }
  Json operator()(uint64_t value) const { return {{"uint", std::to_string(value)}}; }
  Json operator()(FloatBits value) const {
    return {{"float64", absl::StrCat(absl::Hex(value.bits, absl::kZeroPad16))}};
  }
  Json operator()(const std::string& value) const { return {{"string", absl::CEscape(value)}}; }
  Json operator()(const TensorName& value) const {
    if (value.in_model) return {{"model_tensor", value.name}};
    return {{"tensor", value.name}, {"requires_grad", value.requires_grad}};
  }
};

Json encode_state(const StoredState& state) {
  Json json = Json::object();
  for (const auto& [key, value] : state) json[key] = std::visit(ValueEncoder(), value);
  return json;
}

template <class T>
T decode_number(const Json& json, int base) {
  const auto text = json.get<std::string>();
  const auto number = parse_number<T>(text, base);
  if (!number) refuse_as_damaged("expected a number in a hook's state, but got ", quote(text));
  return *number;
}

StoredValue decode_value(const Json& json) {
  if (json.contains("bool")) return json["bool"].get<bool>();
  if (json.contains("int")) return decode_number<int64_t>(json["int"], 10);
  if (json.contains("uint")) return decode_number<uint64_t>(json["uint"], 10);
  if (json.contains("float64")) return FloatBits{decode_number<uint64_t>(json["float64"], 16)};
  if (json.contains("model_tensor")) {
    return TensorName{.name = json["model_tensor"].get<std::string>(), .in_model = true};
  }
  if (json.contains("tensor")) {
    return TensorName{.name = json["tensor"].get<std::string>(),
                      .requires_grad = json.at("requires_grad").get<bool>()};
  }
  std::string text;
  if (!absl::CUnescape(json.at("string").get<std::string>(), &text)) {
    refuse_as_damaged("a string in a hook's state has a broken escape");
  }
  return text;
}

const Json::object_t& members(const Json& json) { return json.get_ref<const Json::object_t&>(); }
const Json::array_t& elements(const Json& json) { return json.get_ref<const Json::array_t&>(); }

StoredState decode_state(const Json& json) {
  StoredState state;
  for (const auto& [key, value] : members(json)) state.emplace(key, decode_value(value));
  return state;
}

Json encode_module(const StoredModule& module) {
  Json json = {
      {"hooks", Json::array()}, {"parametrizations", Json::object()}, {"caches", module.caches}};
  for (const StoredHook& hook : module.hooks) {
    json["hooks"].push_back({{"type", hook.type},
                             {"kind", kKindNames.at(hook.kind)},
                             {"prepend", hook.prepend},
                             {"always_call", hook.always_call},
                             {"state", encode_state(hook.state)}});
  }
  for (const auto& [parameter, steps] : module.parametrizations) {
    for (const StoredParametrization& step : steps) {
      json["parametrizations"][parameter].push_back(
          {{"type", step.type}, {"options", encode_state(step.options)}});
    }
  }
  return json;
}

uint8_t decode_kind(const std::string& name) {
  const auto* const kind = std::ranges::find(kKindNames, name);
  if (kind == kKindNames.end()) refuse_as_damaged("a hook is of the unknown kind ", quote(name));
  return kind - kKindNames.begin();
}

StoredModule decode_module(const Json& json) {
  StoredModule module{.caches = json.at("caches").get<bool>()};
  for (const Json& hook : elements(json.at("hooks"))) {
    StoredHook& stored = module.hooks.emplace_back();
    stored.type = hook.at("type").get<std::string>();
    stored.kind = decode_kind(hook.at("kind").get<std::string>());
    stored.prepend = hook.at("prepend").get<bool>();
    stored.always_call = hook.at("always_call").get<bool>();
    stored.state = decode_state(hook.at("state"));
  }
  for (const auto& [parameter, steps] : members(json.at("parametrizations"))) {
    for (const Json& step : elements(steps)) {
      StoredParametrization& stored = module.parametrizations[parameter].emplace_back();
      stored.type = step.at("type").get<std::string>();
      stored.options = decode_state(step.at("options"));
    }
  }
  return module;
}

}  // namespace

StoredModules modules_under(const StoredModules& modules, const std::string& path) {
  const std::string prefix = prefix_of(path);
  const auto shorten = [&](StoredState& state) {
    for (auto& [key, value] : state) {
      auto* tensor = std::get_if<TensorName>(&value);
      if (tensor == nullptr || !tensor->in_model) continue;
      // One outside gets a name that no tensor of the part can have.
      tensor->name = tensor->name.starts_with(prefix) ? tensor->name.substr(prefix.size())
                                                      : "../" + tensor->name;
    }
  };
  StoredModules part;
  for (const auto& [place, module] : modules) {
    if (place != path && !place.starts_with(prefix)) continue;
    StoredModule& copy = part[place == path ? "" : place.substr(prefix.size())] = module;
    for (StoredHook& hook : copy.hooks) shorten(hook.state);
    for (auto& [parameter, steps] : copy.parametrizations) {
      for (StoredParametrization& step : steps) shorten(step.options);
    }
  }
  return part;
}

std::string encode_modules(const StoredModules& modules) {
  Json json = Json::object();
  for (const auto& [path, module] : modules) {
    if (module != StoredModule()) json[path] = encode_module(module);
  }
  return write_json(json);
}

StoredModules decode_modules(std::string_view text) {
  return read_json(text, "the list of hooks", [](const Json& json) {
    StoredModules modules;
    for (const auto& [path, module] : members(json)) modules.emplace(path, decode_module(module));
    return modules;
  });
}

void check_format_version(std::string_view version) {
  if (version == kFormatVersion) return;
  refuse("expected tenter's format version ", kFormatVersion, ", but it has version ",
         quote(version), ". Use a later release of tenter.");
}

}  // namespace tenter::io
