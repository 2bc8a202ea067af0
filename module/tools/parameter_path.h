#pragma once

#include <tenter/hookable.h>

#include <string>
#include <string_view>

namespace tenter::detail {

// "encoder.fc.weight" as the module at "encoder.fc" and the name "weight".
struct ParameterPath {
  ParameterPath(torch::nn::Module& root, std::string_view path)
      : module(find(root, path.substr(0, path.rfind('.') + 1))),
        name(path.substr(path.rfind('.') + 1)) {}

  Hookable& module;
  std::string name;
};

}  // namespace tenter::detail
