#pragma once

#include <absl/functional/function_ref.h>
#include <torch/nn/module.h>

#include <string>

namespace tenter::detail {

// Visits `root`, at "", and everything under it, parents first. A shared module comes once for each
// path that leads to it. Throws past 1,000 levels or 1,000,000 paths.
void for_each_path(torch::nn::Module& root,
                   absl::FunctionRef<void(const std::string&, torch::nn::Module&)> visit);

}  // namespace tenter::detail
