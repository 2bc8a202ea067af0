// A tied weight is a parameter that a module reads but another one owns. It is not registered,
// because LibTorch's parameters() would list it twice, and its optimizers would step it twice.
#pragma once

#include <tenter/hookable.h>

#include "hooks/stock_members.h"

namespace tenter::detail {

// By the names under which the module reads them. Empty for a stock module.
const TensorDict& tied_weights(const torch::nn::Module& module);

// Both make the body read `tensor` under `name`, for which it must have a parameter_member().
void borrow_parameter(Hookable& module, const std::string& name, const at::Tensor& tensor);
void own_parameter(Hookable& module, const std::string& name, const at::Tensor& tensor);

}  // namespace tenter::detail
