// A module's hooks and parametrizations as a file describes them. docs/saving.md has the format.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace tenter::io {

inline constexpr std::string_view kFormatVersion = "1";
// How the names of the tensors that only hooks hold begin.
inline constexpr std::string_view kHookTensorPrefix = "_tenter_tensor_";

struct FloatBits {
  bool operator==(const FloatBits&) const = default;

  uint64_t bits;
};

struct TensorName {
  bool operator==(const TensorName&) const = default;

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
};

struct StoredParametrization {
  bool operator==(const StoredParametrization&) const = default;

  std::string type;
  StoredState options;
};

struct StoredModule {
  bool operator==(const StoredModule&) const = default;

  std::vector<StoredHook> hooks;
  // By parameter, each in the order in which they apply.
  std::map<std::string, std::vector<StoredParametrization>> parametrizations;
  // A call of this module computes the parametrized values under it once.
  bool caches = false;
};

// By path.
using StoredModules = std::map<std::string, StoredModule>;

// The part under `path`, with all paths starting from there.
StoredModules modules_under(const StoredModules& modules, const std::string& path);

// As JSON.
std::string encode_modules(const StoredModules& modules);
StoredModules decode_modules(std::string_view text);

// Throws unless this release can read that version.
void check_format_version(std::string_view version);

}  // namespace tenter::io
