// After `head->weight = table->weight`, a module reads one tensor and has another registered.
#pragma once

#include <tenter/hookable.h>

#include "hooks/stock_members.h"

namespace tenter::io {

// By name, what the module reads in place of its parameters, as far as parameter_member() tells.
detail::TensorDict assigned_members(const Hookable& module);

// As model_tensors(), but a member that was assigned another of the model's tensors counts as that
// one. Warns of any other assignment that it finds.
StateDict tensors_in_use(const torch::nn::Module& root);

}  // namespace tenter::io
