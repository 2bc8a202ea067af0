// Activations that can overwrite their input.
#pragma once

#include <torch/nn/module.h>

namespace tenter::detail {

using InPlaceForm = void (*)(const torch::nn::Module& stock_layer, at::Tensor& x);

// Null unless `stock_layer` is exactly one of those activations.
InPlaceForm in_place_form(const torch::nn::Module& stock_layer);

// Whether nothing but this handle could see a write to the tensor.
bool may_overwrite(const at::Tensor& x);

}  // namespace tenter::detail
