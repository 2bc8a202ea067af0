#include "module/io/formats/stored_module.h"

#include <algorithm>
#include <array>

#include "module/io/formats/state_json.h"
#include "module/io/formats/text.h"

namespace tenter::io {
namespace {

constexpr std::array<std::string_view, 4> kKindNames{"forward_pre", "forward", "backward_pre",
                                                     "backward"};

Json encode_module(const StoredModule& module) {
  if (module == StoredModule()) return Json::object();
  Json json = {
      {"hooks", Json::array()}, {"parametrizations", Json::object()}, {"caches", module.caches}};
  for (const StoredHook& hook : module.hooks) {
    json["hooks"].push_back({{"type", hook.type},
                             {"kind", kKindNames.at(hook.kind)},
                             {"prepend", hook.prepend},
                             {"always_call", hook.always_call},
                             {"state", encode_state(hook.state)}});
    if (hook.traced) json["hooks"].back()["traced"] = true;
  }
  for (const auto& [parameter, steps] : module.parametrizations) {
    for (const StoredParametrization& step : steps) {
      json["parametrizations"][parameter].push_back(
          {{"type", step.type}, {"options", encode_state(step.options)}});
    }
  }
  if (!module.order.empty()) json["order"] = module.order;
  return json;
}

uint8_t decode_kind(const std::string& name) {
  const auto* const kind = std::ranges::find(kKindNames, name);
  if (kind == kKindNames.end()) refuse_as_damaged("a hook is of the unknown kind ", quote(name));
  return kind - kKindNames.begin();
}

StoredModule decode_module(const Json& json) {
  if (members(json).empty()) return {};
  StoredModule module{.caches = json.at("caches").get<bool>()};
  if (json.contains("order")) module.order = json["order"].get<std::vector<std::string>>();
  for (const Json& hook : elements(json.at("hooks"))) {
    StoredHook& stored = module.hooks.emplace_back();
    stored.type = hook.at("type").get<std::string>();
    stored.kind = decode_kind(hook.at("kind").get<std::string>());
    stored.prepend = hook.at("prepend").get<bool>();
    stored.always_call = hook.at("always_call").get<bool>();
    stored.traced = hook.value("traced", false);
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

void for_each_tensor_name(StoredModule& module, const std::function<void(TensorName&)>& visit) {
  const auto visit_all = [&](StoredState& state) {
    for (auto& [key, value] : state) {
      if (auto* tensor = std::get_if<TensorName>(&value)) visit(*tensor);
    }
  };
  for (StoredHook& hook : module.hooks) visit_all(hook.state);
  for (auto& [parameter, steps] : module.parametrizations) {
    for (StoredParametrization& step : steps) visit_all(step.options);
  }
}

std::string name_under(const std::string& name, const std::string& path) {
  const std::string prefix = prefix_of(path);
  return name.starts_with(prefix) ? name.substr(prefix.size()) : std::string(kOutside) + name;
}

StoredModules modules_under(const StoredModules& modules, const std::string& path) {
  const std::string prefix = prefix_of(path);
  StoredModules part;
  if (modules.contains(path)) part[""] = modules.at(path);
  for (auto next = modules.lower_bound(prefix);
       next != modules.end() && next->first.starts_with(prefix); ++next) {
    part.emplace(next->first.substr(prefix.size()), next->second);
  }
  for (auto& [place, module] : part) {
    for_each_tensor_name(module, [&](TensorName& tensor) {
      if (tensor.in_model) tensor.name = name_under(tensor.name, path);
    });
  }
  return part;
}

std::string encode_modules(const StoredModules& modules) {
  Json json = Json::object();
  for (const auto& [path, module] : modules) json[path] = encode_module(module);
  return write_json(json);
}

StoredModules decode_modules(std::string_view text) {
  return read_json(text, "the list of hooks", [](const Json& json) {
    StoredModules modules;
    for (const auto& [path, module] : members(json)) modules.emplace(path, decode_module(module));
    return modules;
  });
}

int parse_format_version(std::string_view version) {
  const int number = parse_number<int>(version).value_or(0);
  if (number >= 1 && number <= kFormatVersion) return number;
  refuse("expected tenter's format up to version ", kFormatVersion, ", but it has version ",
         quote(version), ". Use a later release of tenter.");
}

}  // namespace tenter::io
