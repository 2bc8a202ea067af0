// Makes one module use another's parameter.
//
//   tenter::tie_weights(*model, "head.weight", "embedding.weight");
//
// The parameter stays the second module's, and parameters() lists it once, so an optimizer takes
// one step on the sum of both gradients. State dicts and files have it under both keys. The tie
// survives clone(), to() and loads.
#pragma once

#include <tenter/export.h>
#include <torch/nn/module.h>

#include <string_view>

namespace tenter {

// As `path = source`. Both are parameters of tenter modules under `root`, of one shape, dtype and
// device. The values that were at `path` are dropped. Make the optimizer afterwards.
TENTER_API void tie_weights(torch::nn::Module& root, std::string_view path,
                            std::string_view source);

}  // namespace tenter
