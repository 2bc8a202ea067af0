// A module's hooks and parametrizations as a file describes them. docs/saving.md has the format.
#pragma once

#include <tenter/export.h>

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tenter::io {

inline constexpr int kFormatVersion = 2;
// How the names of the tensors that are not in the state dict begin.
inline constexpr std::string_view kExtraTensorPrefix = "_tenter_tensor_";
// How the name of a model's tensor begins in a part that it is not in.
inline constexpr std::string_view kOutside = "../";

struct FloatBits {
  auto operator<=>(const FloatBits&) const = default;

  uint64_t bits;
};

struct TensorName {
  auto operator<=>(const TensorName&) const = default;

  std::string name;       // Empty for an undefined tensor.
  bool in_model = false;  // The model's own parameter or buffer of that name.
  bool requires_grad = false;
};

using StoredValue = std::variant<bool, int64_t, uint64_t, FloatBits, std::string, TensorName>;
using StoredState = std::map<std::string, StoredValue>;

struct StoredHook {
  bool operator==(const StoredHook&) const = default;

  std::string type;
  uint8_t kind;  // A HookKind.
  bool prepend, always_call;
  StoredState state;
  bool traced = false;
};

struct StoredParametrization {
  bool operator==(const StoredParametrization&) const = default;

  std::string type;
  StoredState options;
};

struct StoredModule {
  bool operator==(const StoredModule&) const = default;
  bool has_hooks_or_parametrizations() const { return !hooks.empty() || !parametrizations.empty(); }

  std::vector<StoredHook> hooks;
  // By parameter, each in the order in which they apply.
  std::map<std::string, std::vector<StoredParametrization>> parametrizations;
  // A call of this module computes the parametrized values under it once.
  bool caches = false;
  // Its parameters, children and parametrized parameters, if a parametrization has moved any.
  std::vector<std::string> order;
};

// By path. Version 1 leaves out those that have nothing.
using StoredModules = std::map<std::string, StoredModule>;

void for_each_tensor_name(StoredModule& module, const std::function<void(TensorName&)>& visit);

// The name of a model's tensor as seen from the module at `path`.
std::string name_under(const std::string& name, const std::string& path);
// The part under `path`, with all paths starting from there.
StoredModules modules_under(const StoredModules& modules, const std::string& path);

// As JSON.
TENTER_API std::string encode_modules(const StoredModules& modules);
StoredModules decode_modules(std::string_view text);

// Throws unless this release can read that version.
int parse_format_version(std::string_view version);

}  // namespace tenter::io
