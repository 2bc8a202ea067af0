// A child can be registered and yet never be called, because its parent's body calls another.
#pragma once

#include <torch/nn/module.h>

#include <string>

namespace tenter::detail {

// Why `parent` will not call its child `name`, and the remedy. Empty if nothing says so.
std::string why_never_called(const torch::nn::Module& parent, const std::string& name);

// Whether it is one of LibTorch's own composite modules, or a Hooked around one.
bool builds_its_own_children(const torch::nn::Module& module);

}  // namespace tenter::detail
