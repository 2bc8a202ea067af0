#pragma once

#include <tenter/sequence_options.h>
#include <torch/nn/pimpl.h>

namespace tenter::detail {

// Unlike a stock holder, it takes braced arguments.
template <class Contained, class StateArgument>
class SequenceHolder : public torch::nn::ModuleHolder<Contained> {
 public:
  using Impl = Contained;
  using torch::nn::ModuleHolder<Contained>::ModuleHolder;

  auto operator()(const at::Tensor& x, const StateArgument& state = {},
                  const SequenceOptions& extra = {}) {
    return this->get()->forward(x, state, extra);
  }
};

}  // namespace tenter::detail
