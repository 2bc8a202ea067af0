// Pieces of error messages.
#pragma once

#include <torch/nn/module.h>

#include <string>
#include <vector>

#include "module/io/formats/file_error.h"

namespace tenter::io {

std::vector<std::string> keys_of(const auto& map) {
  std::vector<std::string> keys;
  keys.reserve(map.size());
  for (const auto& [key, value] : map) keys.push_back(key);
  return keys;
}

inline std::string list_names(const std::vector<std::string>& names) {
  constexpr size_t kShown = 100;
  std::string text;
  for (size_t i = 0; i < std::min(names.size(), kShown); ++i) {
    text += (i == 0 ? "" : ", ") + quote(names[i]);
  }
  return "{" + text +
         (names.size() > kShown ? c10::str(" and ", names.size() - kShown, " more}") : "}");
}

inline std::string name_module(const std::string& path, const torch::nn::Module& module) {
  return path.empty() ? module.name() : quote(path) + " (" + module.name() + ")";
}

}  // namespace tenter::io
