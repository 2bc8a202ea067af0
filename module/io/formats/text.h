#pragma once

#include <charconv>
#include <optional>
#include <string>
#include <string_view>

namespace tenter::io {

// Empty unless all of `text` is a T.
template <class T>
std::optional<T> parse_number(std::string_view text, auto... base) {
  T value{};
  const char* const end = text.data() + text.size();
  const auto result = std::from_chars(text.data(), end, value, base...);  // NOLINT(*-data-usage)
  return result.ec == std::errc() && result.ptr == end ? std::optional(value) : std::nullopt;
}

// What the paths under `path` begin with.
inline std::string prefix_of(const std::string& path) { return path.empty() ? "" : path + '.'; }

inline std::string join_path(std::string_view parent, std::string_view key) {
  return std::string(parent).append(parent.empty() || key.empty() ? "" : ".").append(key);
}

}  // namespace tenter::io
