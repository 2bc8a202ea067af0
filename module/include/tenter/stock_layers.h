// Stock layers with hooks: tenter::nn::Linear is tenter::Hooked<torch::nn::Linear>, and so on for
// every layer in detail/stock_layers.def. LinearImpl is the class that it holds.
#pragma once

#include <tenter/hooked.h>
#include <torch/nn/modules.h>

namespace tenter::nn {

// NOLINTBEGIN(bugprone-macro-parentheses)
#define TENTER_STOCK_LAYER(Name)        \
  using Name = Hooked<torch::nn::Name>; \
  using Name##Impl = HookedImpl<torch::nn::Name##Impl>;
// NOLINTEND(bugprone-macro-parentheses)
#include <tenter/detail/stock_layers.def>
#undef TENTER_STOCK_LAYER

}  // namespace tenter::nn
